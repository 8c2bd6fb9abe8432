"""Espalier trains vision models that know how labels relate. This package holds what the methods share."""

from pathlib import Path

# A wheel holds `espalier.data` and `espalier.configs` in this folder. A checkout holds them beside it.
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))
