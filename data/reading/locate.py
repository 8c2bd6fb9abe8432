"""Finding a data set from `data.root`, and the files that its descriptions name."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from espalier.errors import UserError, some_of
from espalier.io.folders import files_below, user_entries
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import is_image

from .split_names import is_layout_folder, split_of_folder

LAYOUT_DEPTH = 4  # as in data/images/train/a.jpg


def named_folder(key: str, path: str | None) -> Path | None:
    if path is None:
        return None
    if not Path(path).is_dir():
        raise UserError(f"{key}={path} is not a folder.")
    return Path(path)


def entries(folder: Path) -> list[Path]:
    """What may be data directly in a folder. Nothing, if it is no folder."""
    return sorted(map(Path, user_entries(folder))) if folder.is_dir() else []


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    return sorted(Path(entry) for entry in user_entries(folder) if os.path.isdir(entry))


def annotation_candidates(folder: Path, suffixes: str | tuple[str, ...], depth: int = 3) -> Iterator[Path]:
    """The files in a set's folder, and in those of its folders that are named like `annotations` or `train`."""
    found = list(user_entries(folder)) if folder.is_dir() else []
    yield from sorted(Path(entry) for entry in found if entry.name.lower().endswith(suffixes))
    if depth > 1:
        for inner in sorted(Path(entry) for entry in found if "." not in entry.name and is_layout_folder(entry.name)):
            yield from annotation_candidates(inner, suffixes, depth - 1)


def sets_in(root: Path, is_set: Callable[[Path], object]) -> list[Path]:
    """`root` itself if it is such a set, else the folders in it that are."""
    if is_set(root):
        return [root]
    found = []
    for folder in subfolders(root):
        try:
            if is_set(folder):
                found.append(folder)
        except PermissionError:  # a shared disk holds other people's sets too
            continue
    return found


def find_set(root: Path | None, usual_name: str, is_set: Callable[[Path], object], key: str) -> Path | None:
    """The one set at or directly below `root`."""
    found = sets_in(root, is_set) if root else []
    found = [folder for folder in found if folder.name.lower() == usual_name] or found
    if len(found) > 1:
        raise UserError(f"{root} holds several such sets: {some_of(path.name for path in found)}. Choose with {key}=.")
    return found[0] if found else None


def find_images(root: Path, names: Sequence[str], listed_in: Path, split: str | None = None) -> dict[str, str]:
    """The path from `root` of each name that has an image. `split` is that of the list.

    Splits often reuse file names, so a name is never matched with a file in another split's folder.
    """
    files = images_below(root)
    present = set(files)
    found = {name: name for name in names if name in present or os.path.isfile(os.path.join(root, name))}
    if len(found) == len(set(names)):
        return found

    folder_split = cache(split_of_folder)
    by_split: dict[str | None, list[str]] = {}
    for name in names:
        by_split.setdefault(folder_split(name.rpartition("/")[0]) or split, []).append(name)
    for wanted, own in by_split.items():
        allowed = (file for file in files if not wanted or folder_split(file.rpartition("/")[0]) in (wanted, None))
        matches = ImageIndex(allowed).find_all(own, root / listed_in.name)
        found = {name: file for name, file in matches.items() if file} | found
    return found


def find_moved(root: Path, place: str, listed_in: Path) -> Path | None:
    """The list, or the folder of images, that a path from another computer stands for below `root`."""
    parts = re.split(r"[/\\]+", place.strip("/\\"))
    candidates: set[str] = set()
    for file in files_below(root, LAYOUT_DEPTH):
        if is_image(file.rpartition("/")[2]):
            candidates.update(map(str, PurePosixPath(file).parents[:-1]))
        elif file.casefold().rpartition("/")[2] == parts[-1].casefold():
            candidates.add(file)
    # valid/images must not be taken for train/images, although both end in `images`.
    wanted = split_of_folder("/".join(parts[-2:]))
    allowed = sorted(path for path in candidates if split_of_folder(path) == wanted)
    found = ImageIndex(allowed).find("/" + "/".join(parts), listed_in)
    return root / found if found else None
