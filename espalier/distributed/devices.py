"""Which device and number format to use."""

import os

import torch

from espalier.errors import UserError, did_you_mean

PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_SHORT_NAMES = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}


def choose_accelerator(asked: str) -> str:
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if asked not in ("cpu", "cuda", "gpu"):
        raise UserError(f"The accelerator is auto, cpu or cuda, not {asked}.")
    if asked != "cpu" and not torch.cuda.is_available():
        raise UserError(f"The accelerator {asked} was asked for, but PyTorch sees no GPU. Use auto or cpu.")
    return "cpu" if asked == "cpu" else "cuda"


def has_bf16(accelerator: str) -> bool:
    """In hardware, that is. Emulated bf16 is some twenty times slower than float32."""
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_precision(asked: str | int, accelerator: str) -> str:
    """One of `PRECISIONS`."""
    if asked == "auto":
        return "bf16-mixed" if has_bf16(accelerator) else "32-true"
    precision = _full_name(asked)
    if precision not in PRECISIONS:
        choices = ", ".join(["auto", *PRECISIONS])
        raise UserError(f"The precision is one of {choices}, not {asked}.{did_you_mean(precision, PRECISIONS)}")
    return precision


def keep_float32_exact(precision: str) -> None:
    """From Ampere on, a GPU's float32 convolutions keep only 10 bits of each input, unless told otherwise."""
    torch.backends.cudnn.allow_tf32 = not is_float32(precision)


def is_float32(asked: object) -> bool:
    return PRECISIONS.get(_full_name(asked)) == torch.float32


def _full_name(precision: object) -> str:
    return _SHORT_NAMES.get(str(precision), str(precision))


def usable_cores() -> int:
    """The cores that this process may use, which under a job scheduler are fewer than the machine's."""
    return os.process_cpu_count() or 1
