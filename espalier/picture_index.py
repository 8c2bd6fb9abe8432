"""Finding the picture that a name in a list or table stands for."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.pictures import is_picture


def pictures_below(folder: Path) -> list[str]:
    """Relative to it. Sorted, because the order of a listing differs between file systems."""
    found: list[str] = []
    seen: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # Links are followed, but never round in a circle.
        real = Path(parent).resolve()
        places = {name: Path(parent, name).resolve() for name in folders if not name.startswith((".", "__"))}
        folders[:] = [
            name for name in sorted(places) if not real.is_relative_to(places[name]) and places[name] not in seen
        ]
        seen.update(places.values())
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        found += (prefix + name for name in names if is_picture(name))
    return sorted(found)


class PictureIndex:
    """A name may have more or fewer folders in front than its file, another letter case, or no suffix."""

    def __init__(self, files: Iterable[str]) -> None:
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for file in files:
            name = _parts(file)[0]
            for key in {name, name.rpartition(".")[0] or name}:
                self.by_name[key].append(file)

    def __contains__(self, name: str) -> bool:
        return _parts(name)[0] in self.by_name

    def find(self, name: str, listed_in: Path) -> str | None:
        parts = _parts(name)
        matches = [
            file
            for file in self.by_name.get(parts[0], ())
            if all(ours == theirs for ours, theirs in zip(_parts(file)[1:], parts[1:], strict=False))
        ]
        if name in matches:
            return name
        matches = [file for file in matches if len(_parts(file)) == len(parts)] or matches
        if len(matches) > 1:
            raise UserError(f"{listed_in} names {name}, which could be {some_of(matches)}. Write more of its path.")
        return matches[0] if matches else None


def _parts(path: str) -> list[str]:
    """From the name up. macOS stores accents as letters of their own."""
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in reversed(plain.split("/")) if part not in ("", ".", "..")] or [""]
