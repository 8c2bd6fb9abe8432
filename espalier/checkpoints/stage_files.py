"""The file in which an unfinished stage keeps its progress."""

from collections.abc import Callable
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
    return {migrate_stage_key(key): _converted(part, _from_stored) for key, part in saved.items()}


def write_progress(path: Path, data_digest: str, progress: Progress) -> None:
    write_tensors(path, _converted(progress, _to_stored) | {"data": data_digest})


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with `convert` applied to it and then to everything inside it."""
    match value := convert(value):
        case dict():
            return {key: _converted(item, convert) for key, item in value.items()}
        case list():
            return [_converted(item, convert) for item in value]
        case tuple():
            return tuple(_converted(item, convert) for item in value)
    return value


def _to_stored(value: Any) -> Any:
    """NumPy's arrays become marked tensors, which PyTorch loads without running any code."""
    if isinstance(value, np.ndarray):
        return {"numpy": torch.from_numpy(value.copy())}
    return value.item() if isinstance(value, np.generic) else value


def _from_stored(value: Any) -> Any:
    match value:
        case {"numpy": torch.Tensor() as tensor}:
            return tensor.numpy()
    return value
