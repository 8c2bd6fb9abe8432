"""Espalier trains vision models that know how labels relate. This package holds what the methods share."""

from os import PathLike
from pathlib import Path
from typing import Any

# A wheel holds `espalier.data` and `espalier.configs` in this folder. A checkout holds them beside it.
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))


def load(path: str | PathLike[str], **options: Any) -> Any:
    """A checkpoint as a function from images to predictions. The options are those of `espalier predict`."""
    from espalier.inference import model  # PyTorch takes seconds to import, and `espalier --help` needs none of it

    return model.load(path, **options)
