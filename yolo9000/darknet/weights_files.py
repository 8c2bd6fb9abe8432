"""Darknet's `.weights` files: a header, then the floats of each convolution. They store no shapes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from espalier.errors import UserError
from espalier.io.files import replacing

Convolutions = Sequence[tuple[nn.Conv2d, nn.BatchNorm2d]]

FLOAT_BYTES = 4
# A header holds three numbers of the version, and the count of images seen. From version 0.2 that count has 64 bits.
SHORT_HEADER_BYTES = 16
LONG_HEADER_BYTES = 20
NORM_TENSORS = (
    "bias",
    "weight",
    "running_mean",
    "running_var",
)  # in the file's order. The convolution's weight follows
TENSORS_PER_LAYER = len(NORM_TENSORS) + 1


@torch.no_grad()
def load_convolutions(layers: Convolutions, path: Path, head_tensors: Sequence[Tensor] = ()) -> None:
    """Fill `layers` from the start of a file.

    Args:
        layers: In the file's order.
        path: The file.
        head_tensors: To be filled from what follows the layers, which they must use up. Without them it is not read.
    """
    if not path.is_file():
        raise UserError(f"backbone.weights={path} is not a file. Name a darknet .weights file, pretrained or none.")
    tensors = [*_in_file_order(layers), *head_tensors]
    counts = [tensor.numel() for tensor in tensors]
    needed = sum(counts)
    header_bytes = _header_bytes(path)
    stored = max(0, path.stat().st_size - header_bytes) // FLOAT_BYTES
    if stored < needed or (head_tensors and stored > needed):
        cause = "Is it cut short" if stored < needed else "Does it go with another .cfg"
        raise UserError(f"{path} has {stored:,} weights, but the network needs {needed:,}. {cause}?")

    floats = torch.from_numpy(np.fromfile(path, "<f4", needed, offset=header_bytes))
    parts = floats.split(counts)
    # Another network's weights give themselves away as negative variances.
    variances = parts[NORM_TENSORS.index("running_var") : TENSORS_PER_LAYER * len(layers) : TENSORS_PER_LAYER]
    if not floats.isfinite().all() or any((variance < 0).any() for variance in variances):
        raise UserError(
            f"{path} does not hold darknet weights for this backbone. Check the file and the network's widths."
        )
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))


def is_long_enough(path: Path, layers: Convolutions) -> bool:
    float_count = sum(tensor.numel() for tensor in _in_file_order(layers))
    return path.is_file() and path.stat().st_size >= SHORT_HEADER_BYTES + FLOAT_BYTES * float_count


def write_weights(path: Path, layers: Convolutions, head_tensors: Sequence[Tensor]) -> None:
    """In version 0.2.0. The file claims to have seen no image, so darknet would train it from the start."""
    with replacing(path) as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        for tensor in (*_in_file_order(layers), *head_tensors):
            file.write(tensor.detach().numpy().astype("<f4").tobytes())


def _header_bytes(path: Path) -> int:
    """By darknet's own rule."""
    version = np.fromfile(path, "<i4", 2).tolist()
    if len(version) < 2:
        return SHORT_HEADER_BYTES
    major, minor = version
    is_long = 10 * major + minor >= 2 and max(major, minor) < 1000
    return LONG_HEADER_BYTES if is_long else SHORT_HEADER_BYTES


def _in_file_order(layers: Convolutions) -> list[Tensor]:
    tensors: list[Tensor] = []
    for conv, norm in layers:
        tensors += [getattr(norm, name) for name in NORM_TENSORS]
        tensors.append(conv.weight)
    return tensors
