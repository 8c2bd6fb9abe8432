"""The file in which an unfinished stage keeps its progress."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from espalier.checkpoints.migrations.stage_keys import migrate_stage_key
from espalier.io.tensor_files import read_tensors, write_tensors

Progress = dict[str, Any]  # arrays, tensors and plain data, under a key for each part of the stage


def read_progress(path: Path, data_digest: str) -> Progress:
    """What was saved, or nothing. Progress counts images by their rows, so it is dropped if the data has changed."""
    if not path.exists():
        return {}
    saved = read_tensors(path)
    if saved.pop("data") != data_digest:
        return {}
    return {migrate_stage_key(key): _with_arrays(part) for key, part in saved.items()}


def write_progress(path: Path, data_digest: str, progress: Progress) -> None:
    write_tensors(path, _with_tensors(progress) | {"data": data_digest})


def _with_tensors(value: Any) -> Any:
    """NumPy's arrays become marked tensors, which PyTorch loads without running any code."""
    match value:
        case np.ndarray():
            return {"numpy": torch.from_numpy(value.copy())}
        case np.generic():
            return value.item()
        case dict():
            return {key: _with_tensors(item) for key, item in value.items()}
        case list():
            return list(map(_with_tensors, value))
        case tuple():
            return tuple(map(_with_tensors, value))
    return value


def _with_arrays(value: Any) -> Any:
    match value:
        case {"numpy": torch.Tensor() as tensor}:
            return tensor.numpy()
        case dict():
            return {key: _with_arrays(item) for key, item in value.items()}
        case list():
            return list(map(_with_arrays, value))
        case tuple():
            return tuple(map(_with_arrays, value))
    return value
