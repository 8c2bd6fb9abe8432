"""Which device and number format to use."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from espalier.errors import UserError, did_you_mean

PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_SHORT_NAMES = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}
MOST_STREAMS = 4


def choose_accelerator(setting: str) -> str:
    """`cpu` or `cuda`, for a setting that may also be `auto` or `gpu`."""
    if setting == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if setting == "cpu":
        return "cpu"
    if setting not in ("cuda", "gpu"):
        raise UserError(f"The accelerator is auto, cpu or cuda, not {setting}.")
    if not torch.cuda.is_available():
        raise UserError(f"The accelerator {setting} was asked for, but PyTorch sees no GPU. Use auto or cpu.")
    return "cuda"


def has_bf16(accelerator: str) -> bool:
    """Whether the hardware computes in bf16. Emulated bf16 is some twenty times slower than float32."""
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_precision(setting: str | int, accelerator: str) -> str:
    """A key of `PRECISIONS`, for a setting that may also be `auto`, `32`, `16` or `bf16`."""
    if setting == "auto":
        return "bf16-mixed" if has_bf16(accelerator) else "32-true"
    precision = _full_name(setting)
    if precision not in PRECISIONS:
        choices = ", ".join(["auto", *PRECISIONS])
        raise UserError(f"The precision is one of {choices}, not {setting}.{did_you_mean(precision, PRECISIONS)}")
    return precision


def keep_float32_exact(precision: str) -> None:
    """Turn TF32 off if float32 was asked for. With it, a GPU's convolutions keep only 10 bits of each input."""
    torch.backends.cudnn.allow_tf32 = not is_float32(precision)


def is_float32(setting: object) -> bool:
    """Whether a precision setting names float32. `auto` does not."""
    return PRECISIONS.get(_full_name(setting)) == torch.float32


def _full_name(setting: object) -> str:
    name = str(setting)
    return _SHORT_NAMES.get(name, name)


def usable_cores() -> int:
    """The cores that this process may use, which under a job scheduler are fewer than the machine's."""
    return os.process_cpu_count() or 1


def stream_count(batch_count: int, device: torch.device) -> int:
    """How many batches to run at once. On a CPU, several side by side keep the cores busier than one on them all."""
    if device.type != "cpu":
        return 1
    return max(1, min(math.gcd(MOST_STREAMS, torch.get_num_threads()), batch_count))  # a divisor leaves no core idle


@contextmanager
def network_streams(streams: int) -> Iterator[ThreadPoolExecutor]:
    """So many threads, which share out the cores that PyTorch uses."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads // streams,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)
