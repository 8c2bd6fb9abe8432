"""Darknet's `.weights` files: a header, then the floats of each convolution. They store no shapes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from espalier.errors import UserError
from espalier.io.files import replacing

Layers = Sequence[tuple[Any, Any]]  # convolutions, each with its batch norm


@torch.no_grad()
def load_convolutions(layers: Layers, path: Path, last: Sequence[Tensor] = ()) -> None:
    """Fill `layers` from the start of a file. If `last` is given, it must be all the rest; else that is left unread."""
    if not path.is_file():
        raise UserError(f"backbone.weights={path} is not a file. Name a darknet .weights file, pretrained or none.")
    tensors = [*_in_order(layers), *last]
    counts = [tensor.numel() for tensor in tensors]
    major, minor = np.append(np.fromfile(path, "<i4", 2), [0, 0])[:2].tolist()
    header_bytes = 20 if 10 * major + minor >= 2 and max(major, minor) < 1000 else 16
    stored, needed = max(0, path.stat().st_size - header_bytes) // 4, sum(counts)
    if stored < needed or (last and stored > needed):
        cause = "Is it cut short" if stored < needed else "Does it go with another .cfg"
        raise UserError(f"{path} has {stored:,} weights, but the network needs {needed:,}. {cause}?")
    floats = torch.from_numpy(np.fromfile(path, "<f4", needed, offset=header_bytes))
    parts = floats.split(counts)
    # Another network's weights give themselves away as negative variances.
    if not floats.isfinite().all() or any((variances < 0).any() for variances in parts[3 : 5 * len(layers) : 5]):
        raise UserError(
            f"{path} does not hold darknet weights for this backbone. Check the file and the network's widths."
        )
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))


def holds(path: Path, layers: Layers) -> bool:
    return path.is_file() and path.stat().st_size >= 16 + 4 * sum(tensor.numel() for tensor in _in_order(layers))


def write_weights(path: Path, layers: Layers, last: Sequence[Tensor]) -> None:
    """In version 0.2.0. It claims to have seen no image, so darknet would train it from the start."""
    with replacing(path) as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        for tensor in (*_in_order(layers), *last):
            file.write(tensor.detach().numpy().astype("<f4").tobytes())


def _in_order(layers: Layers) -> list[Tensor]:
    return [
        t for conv, norm in layers for t in (norm.bias, norm.weight, norm.running_mean, norm.running_var, conv.weight)
    ]
