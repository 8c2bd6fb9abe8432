"""Finding the images in a folder, and the image that a name in a list or table stands for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from espalier.errors import UserError, some_of
from espalier.io.folders import files_below, is_user_folder
from espalier.vision.images import is_image

type Parts = tuple[str, ...]

ELSEWHERE = "/"  # the first part of a path that does not start in the set's own folder
_STARTS_ELSEWHERE = re.compile(r"/|~/|\.\./|[a-z][a-z0-9+]*:/")  # also a drive, or a URL
_LABEL_STUDIO_UPLOAD = re.compile(r"(upload[/\\]\d+[/\\])[0-9a-f]{8}-")


def images_below(folder: Path) -> list[str]:
    """Relative to it. Sorted, because the order of a listing differs between file systems."""
    return sorted(_images_below(folder))


def is_data_folder(folder: Path) -> bool:
    """Whether a folder that was come across holds images of the user's: not thumbnails, nor Espalier's outputs."""
    return is_user_folder(folder) and any(_images_below(folder))


def _images_below(folder: Path) -> Iterator[str]:
    return (file for file in files_below(folder) if is_image(file.rpartition("/")[2]))


class _Match(NamedTuple):
    files: list[str]  # those whose paths end most like the name
    shared: int  # how many parts they have in common with it
    prefix: Parts = ()  # the folders at the front of the name that these files do not lie in


class ImageIndex:
    """Matches names to files by the ends of their paths, in a time that does not depend on the number of files.

    A name may lack its folders or its suffix, differ in letter case or Unicode form, be a URL, or start with the
    folders of another computer.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._files = dict.fromkeys(files)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        by_stem: dict[str, list[str]] = defaultdict(list)
        for file in self._files:
            name = _parts(file)[-1]
            self._by_name[name].append(file)
            by_stem[name.rpartition(".")[0] or name].append(file)
        self._by_name = by_stem | self._by_name  # x.png is that file, even beside x.png.jpg
        self._by_next_folder: dict[Parts, dict[str | None, list[str]]] = {}

    def __contains__(self, name: str) -> bool:
        return self._known_parts(name) is not None

    def find(self, name: str, listed_in: Path) -> str | None:
        """For a whole list use `find_all`, which can tell more."""
        return self.find_all([name], listed_in)[name]

    def find_all(self, names: Iterable[str], listed_in: Path) -> dict[str, str | None]:
        """The file of each name of one list, or None.

        Folders at the front of a name that do not exist here are either a stale prefix or a folder that is missing.
        The other names tell which: if `photos/a.jpg` is our `a.jpg`, then `photos/2019/b.jpg` is not our `b.jpg`.
        """
        home = os.path.abspath(listed_in.parent)
        found: dict[str, str | None] = dict.fromkeys(names)
        matches = {name: match for name in found if (match := self._match(name, home))}
        claims: dict[str, dict[str, _Match]] = defaultdict(dict)
        for name, match in _without_missing_folders(matches).items():
            if len(match.files) > 1:
                candidates = some_of(match.files)
                raise UserError(f"{listed_in} names {name}, which could be {candidates}. Write more of its path.")
            claims[match.files[0]][name] = match
        for file, claimants in claims.items():
            found |= dict.fromkeys(_rightful_names(file, claimants, listed_in), file)
        return found

    def _match(self, name: str, home: str) -> _Match | None:
        """`home` is the folder of the list."""
        beside_list = os.path.normpath(os.path.join(home, name))
        for file in (name, beside_list):
            if file in self._files:
                return _Match([file], len(_parts(name)))
        if (parts := self._known_parts(name)) is None:
            return None

        files, shared = self._longest_ending(parts)
        if parts[0] != ELSEWHERE and _are_different_files(beside_list, os.path.join(home, files[0])):
            return None
        prefix = parts[:-shared]
        is_written_from_above = _parts(home)[-len(prefix) :] == prefix
        return _Match(files, shared, () if is_written_from_above else prefix)

    def _known_parts(self, name: str) -> Parts | None:
        """A name is taken literally if a file has it, and else as a browser or Label Studio changed it."""
        if "://" in name or "/?d=" in name:  # the second is how Label Studio serves local files
            name = name.replace("/?d=", "/").partition("?")[0]
        readings = (name, unquote(name), _LABEL_STUDIO_UPLOAD.sub(r"\1", unquote(name)))
        return next((parts for parts in map(_parts, readings) if parts[-1] in self._by_name), None)

    def _longest_ending(self, parts: Parts) -> tuple[list[str], int]:
        """The files that share the most parts with the end of a name, and how many that is."""
        files, length = self._by_name[parts[-1]], 1
        while True:
            groups = self._grouped(parts[-length:], files)
            if length == len(parts) or parts[-length - 1] not in groups:
                return groups.get(None, files), length
            length += 1
            files = groups[parts[-length]]

    def _grouped(self, ending: Parts, files: list[str]) -> dict[str | None, list[str]]:
        """The files with that ending, by the folder in front of it. Under None are those that have no more."""
        if ending in self._by_next_folder:
            return self._by_next_folder[ending]
        groups: dict[str | None, list[str]] = {}
        for file in files:
            in_front = _parts(file)[: -len(ending)]
            groups.setdefault(in_front[-1] if in_front else None, []).append(file)
        if len(files) > 1:
            self._by_next_folder[ending] = groups
        return groups


def _without_missing_folders(matches: dict[str, _Match]) -> dict[str, _Match]:
    """The matches that have no prefix, or one that is merely stale."""
    prefixes = {match.prefix for match in matches.values()}
    moved_files = {match.files[0] for match in matches.values() if match.prefix}

    def is_stale(match: _Match) -> bool:
        starts_elsewhere = match.prefix[0] == ELSEWHERE
        shorter_prefixes = (match.prefix[:length] for length in range(int(starts_elsewhere), len(match.prefix)))
        if not prefixes.isdisjoint(shorter_prefixes):
            return False
        # A single file of the same name, in another folder, is no sign that a folder was moved.
        return starts_elsewhere or match.shared > 1 or len(moved_files) > 1

    return {name: match for name, match in matches.items() if not match.prefix or is_stale(match)}


def _rightful_names(file: str, claimants: dict[str, _Match], listed_in: Path) -> list[str]:
    """Of `a.jpg` and `2019/a.jpg` in one list, only the second is our `2019/a.jpg`."""
    most_shared = max(match.shared for match in claimants.values())
    closest = {name: match for name, match in claimants.items() if match.shared == most_shared}
    if len({match.prefix for match in closest.values() if match.prefix}) > 1:
        raise UserError(f"{listed_in} names {some_of(closest)}, but there is only {file}. Correct their paths.")
    return list(closest)


def _parts(path: str) -> Parts:
    """As paths are compared. macOS stores accents as letters of their own, and puts odd spaces into names."""
    plain = unicodedata.normalize("NFKC", path).casefold().replace("\\", "/")
    parts = [part for part in plain.split("/") if part not in ("", ".", "..")] or [""]
    return (ELSEWHERE, *parts) if _STARTS_ELSEWHERE.match(plain) else tuple(parts)


def _are_different_files(one: str, other: str) -> bool:
    return os.path.isfile(one) and os.path.isfile(other) and not os.path.samefile(one, other)
