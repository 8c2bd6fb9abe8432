"""Files of tensors and plain data: written whole, and refused if they are damaged or hold code."""

import pickle
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from espalier.errors import UserError
from espalier.io.files import replacing

# What the readers of a zip archive raise, depending on which of its fields is damaged.
_SIGNS_OF_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError)


def write_tensors(path: Path, content: Mapping[str, object]) -> None:
    """Save tensors and plain data. A crash leaves any earlier version of the file intact."""
    with replacing(path) as file:
        torch.save(content, file)


def read_tensors(path: Path, mapped: bool = False) -> Any:
    """What `write_tensors` wrote, on the CPU. A file of which any byte has changed since is refused.

    Args:
        path: The file.
        mapped: Whether the tensors are mapped from the file, so that only those in use take memory.
    """
    damaged = f"{path} is damaged, or is not a checkpoint. Copy it again."
    try:
        if not _is_intact(path):
            raise UserError(damaged)
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than tensors and plain data, so it is not safe to open.") from error
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(damaged) from error


def _is_intact(path: Path) -> bool:
    """PyTorch stores a checksum for each tensor but never tests it. It misreads an entry that is not a plain file."""
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            is_compressed = entry.compress_type != zipfile.ZIP_STORED
            is_folder = entry.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY
            if is_compressed or is_folder:
                return False
        return archive.testzip() is None
