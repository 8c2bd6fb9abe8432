"""Darknet's `.weights` files, as the start of a backbone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espalier.errors import UserError

Layers = Sequence[tuple[Any, Any]]  # convolutions, each with its batch norm


def load_convolutions(layers: Layers, path: Path) -> None:
    """Fill `layers` from the start of a file. Later layers in it, such as a classifier, are left unread."""
    if not path.is_file():
        raise UserError(f"backbone.weights={path} is not a file. Name a darknet .weights file, pretrained or none.")
    tensors = [
        t for conv, norm in layers for t in (norm.bias, norm.weight, norm.running_mean, norm.running_var, conv.weight)
    ]
    counts = [tensor.numel() for tensor in tensors]
    major, minor = np.append(np.fromfile(path, "<i4", 2), [0, 0])[:2].tolist()
    header_bytes = 20 if 10 * major + minor >= 2 and max(major, minor) < 1000 else 16
    floats = torch.from_numpy(np.fromfile(path, "<f4", sum(counts), offset=min(header_bytes, path.stat().st_size)))
    if len(floats) < sum(counts):
        raise UserError(f"{path} has {len(floats):,} weights, but the backbone needs {sum(counts):,}. Is it cut short?")
    parts = floats.split(counts)
    # The format stores no shapes. Another network's weights give themselves away as negative variances.
    if not floats.isfinite().all() or any((variances < 0).any() for variances in parts[3::5]):
        raise UserError(f"{path} does not hold darknet weights for this backbone. Check the file and backbone.width.")
    with torch.no_grad():
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))
