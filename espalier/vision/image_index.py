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

type Parts = tuple[str, ...]  # the folders and the file name of a path, as `_parts` spells them

ELSEWHERE = "/"  # the first part of a path that does not start in the set's own folder
_STARTS_ELSEWHERE = re.compile(r"/|~/|\.\./|[a-z][a-z0-9+]*:/")  # also a drive, or a URL
_LABEL_STUDIO_UPLOAD = re.compile(r"(upload[/\\]\d+[/\\])[0-9a-f]{8}-")


def images_below(folder: Path) -> list[str]:
    """The images at any depth, relative to `folder`. They are sorted, because file systems list in other orders."""
    return sorted(_images_below(folder))


def is_data_folder(folder: Path) -> bool:
    """Whether a folder holds images of the user's, as opposed to thumbnails or Espalier's outputs."""
    return is_user_folder(folder) and any(_images_below(folder))


def _images_below(folder: Path) -> Iterator[str]:
    return (file for file in files_below(folder) if is_image(file.rpartition("/")[2]))


class _Match(NamedTuple):
    """The files that one name may stand for."""

    files: list[str]  # those whose paths end most like the name
    shared_parts: int  # how many parts they have in common with it
    prefix: Parts = ()  # the folders at the front of the name that these files do not lie in


class ImageIndex:
    """Matches names to files by the ends of their paths, in a time that does not depend on the number of files.

    A name may lack its folders or its suffix, differ in letter case or Unicode form, be a URL, or start with the
    folders of another computer.

    Args:
        files: The paths of the images that exist.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._files = dict.fromkeys(files)
        by_name: dict[str, list[str]] = defaultdict(list)
        by_stem: dict[str, list[str]] = defaultdict(list)
        for file in self._files:
            name = _parts(file)[-1]
            stem = name.rpartition(".")[0] or name
            by_name[name].append(file)
            by_stem[stem].append(file)
        self._by_name = by_stem | by_name  # a name beats a stem: x.png is that file, even beside x.png.jpg
        self._cached_groups: dict[Parts, dict[str | None, list[str]]] = {}

    def __contains__(self, name: str) -> bool:
        """Whether some file has this name, in whatever folder."""
        return self._known_parts(name) is not None

    def find(self, name: str, listed_in: Path) -> str | None:
        """The file of one name, or None. For a whole list use `find_all`, which learns from the other names."""
        return self.find_all([name], listed_in)[name]

    def find_all(self, names: Iterable[str], listed_in: Path) -> dict[str, str | None]:
        """The file of each name of one list, or None. A name that could be several files is refused.

        Folders at the front of a name that do not exist here are either a stale prefix or a folder that is missing.
        The other names tell which: if `photos/a.jpg` is our `a.jpg`, then `photos/2019/b.jpg` is not our `b.jpg`.

        Args:
            names: As the list spells them.
            listed_in: The list's file. A name may be relative to its folder.
        """
        list_folder = os.path.abspath(listed_in.parent)
        file_of_name: dict[str, str | None] = dict.fromkeys(names)
        matches = {}
        for name in file_of_name:
            if match := self._match(name, list_folder):
                matches[name] = match

        matches_of_file: dict[str, dict[str, _Match]] = defaultdict(dict)
        for name, match in _without_missing_folders(matches).items():
            if len(match.files) > 1:
                candidates = some_of(match.files)
                raise UserError(f"{listed_in} names {name}, which could be {candidates}. Write more of its path.")
            matches_of_file[match.files[0]][name] = match

        for file, rivals in matches_of_file.items():
            for name in _closest_names(file, rivals, listed_in):
                file_of_name[name] = file
        return file_of_name

    def _match(self, name: str, list_folder: str) -> _Match | None:
        beside_list = os.path.normpath(os.path.join(list_folder, name))
        for file in (name, beside_list):
            if file in self._files:
                return _Match([file], len(_parts(name)))
        parts = self._known_parts(name)
        if parts is None:
            return None

        files, shared_parts = self._longest_ending(parts)
        if parts[0] != ELSEWHERE and _are_different_files(beside_list, os.path.join(list_folder, files[0])):
            return None  # the name leads to a file that exists, but is not in the index
        prefix = parts[:-shared_parts]
        starts_above_list = _parts(list_folder)[-len(prefix) :] == prefix  # as `set/a.jpg` does in `set/tags.csv`
        return _Match(files, shared_parts, () if starts_above_list else prefix)

    def _known_parts(self, name: str) -> Parts | None:
        """The parts of a name that some file has: taken literally, or else as a browser or Label Studio changed it."""
        if "://" in name or "/?d=" in name:  # the second is how Label Studio serves local files
            name = name.replace("/?d=", "/").partition("?")[0]
        unquoted = unquote(name)
        without_upload_id = _LABEL_STUDIO_UPLOAD.sub(r"\1", unquoted)
        for spelling in (name, unquoted, without_upload_id):
            parts = _parts(spelling)
            if parts[-1] in self._by_name:
                return parts
        return None

    def _longest_ending(self, parts: Parts) -> tuple[list[str], int]:
        """The files that share the most parts with the end of a name, and how many that is."""
        files = self._by_name[parts[-1]]
        shared_parts = 1
        while True:
            groups = self._by_next_folder(parts[-shared_parts:], files)
            if shared_parts == len(parts) or parts[-shared_parts - 1] not in groups:
                return groups.get(None, files), shared_parts  # a file whose whole path has matched comes first
            shared_parts += 1
            files = groups[parts[-shared_parts]]

    def _by_next_folder(self, ending: Parts, files: list[str]) -> dict[str | None, list[str]]:
        """The files with that ending, by the folder in front of it. Under None are those that have no more."""
        if ending in self._cached_groups:
            return self._cached_groups[ending]
        groups: dict[str | None, list[str]] = {}
        for file in files:
            folders_in_front = _parts(file)[: -len(ending)]
            next_folder = folders_in_front[-1] if folders_in_front else None
            groups.setdefault(next_folder, []).append(file)
        if len(files) > 1:
            self._cached_groups[ending] = groups
        return groups


def _without_missing_folders(matches: dict[str, _Match]) -> dict[str, _Match]:
    """The matches that have no prefix, or one that is merely stale."""
    prefixes = {match.prefix for match in matches.values()}
    moved_files = {match.files[0] for match in matches.values() if match.prefix}

    def is_stale(match: _Match) -> bool:
        starts_elsewhere = match.prefix[0] == ELSEWHERE
        shortest = 1 if starts_elsewhere else 0
        shorter_prefixes = (match.prefix[:length] for length in range(shortest, len(match.prefix)))
        if not prefixes.isdisjoint(shorter_prefixes):  # that one is stale, so the rest of this one is a missing folder
            return False
        # A single file of the same name, in another folder, is no sign that a folder was moved.
        return starts_elsewhere or match.shared_parts > 1 or len(moved_files) > 1

    return {name: match for name, match in matches.items() if not match.prefix or is_stale(match)}


def _closest_names(file: str, rivals: dict[str, _Match], listed_in: Path) -> list[str]:
    """Of the names that matched one file, those that mean it.

    Of `a.jpg` and `2019/a.jpg` in one list, only the second is our `2019/a.jpg`.
    """
    most_shared = max(match.shared_parts for match in rivals.values())
    closest = {name: match for name, match in rivals.items() if match.shared_parts == most_shared}
    prefixes = {match.prefix for match in closest.values() if match.prefix}
    if len(prefixes) > 1:
        raise UserError(f"{listed_in} names {some_of(closest)}, but there is only {file}. Correct their paths.")
    return list(closest)


def _parts(path: str) -> Parts:
    """Split a path, and spell it so that equal paths from different systems compare equal.

    macOS stores accents as letters of their own, and puts odd spaces into names. Windows ignores case.
    """
    normalised = unicodedata.normalize("NFKC", path).casefold().replace("\\", "/")
    parts = [part for part in normalised.split("/") if part not in ("", ".", "..")] or [""]
    if _STARTS_ELSEWHERE.match(normalised):
        return (ELSEWHERE, *parts)
    return tuple(parts)


def _are_different_files(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and not os.path.samefile(first, second)
