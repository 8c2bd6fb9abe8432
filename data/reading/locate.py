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

type SetTest = Callable[[Path], object]  # gives something true for a folder that is a set of some kind


def named_folder(key: str, path: str | None) -> Path | None:
    """The folder that the setting `key` names, if it names one."""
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
    if not folder.is_dir():
        return
    names = sorted(entry.name for entry in user_entries(folder))
    yield from (folder / name for name in names if name.lower().endswith(suffixes))
    if depth > 1:
        for name in names:
            if "." not in name and is_layout_folder(name):
                yield from annotation_candidates(folder / name, suffixes, depth - 1)


def sets_in(root: Path, is_set: SetTest) -> list[Path]:
    """`root` itself if it is such a set, else the folders in it that are."""
    if is_set(root):
        return [root]
    sets = []
    for folder in subfolders(root):
        try:
            if is_set(folder):
                sets.append(folder)
        except PermissionError:  # a shared disk holds other people's sets too
            continue
    return sets


def find_set(root: Path | None, coco_name: str, is_set: SetTest, key: str) -> Path | None:
    """The one set at or directly below `root`.

    Of several, the one called `coco_name` is taken. If there is none, the user must choose with the setting `key`.
    """
    sets = sets_in(root, is_set) if root else []
    sets = [folder for folder in sets if folder.name.lower() == coco_name] or sets
    if len(sets) > 1:
        raise UserError(f"{root} holds several such sets: {some_of(path.name for path in sets)}. Choose with {key}=.")
    return sets[0] if sets else None


def find_images(root: Path, names: Sequence[str], listed_in: Path, split: str | None = None) -> dict[str, str]:
    """Find the images that a file lists, even if their paths are those of another computer.

    Splits often reuse file names, so a name is never matched with a file in another split's folder.

    Args:
        root: The folder to search.
        names: As the file has them.
        listed_in: That file, for messages.
        split: The split that the file is about, if it is about one.

    Returns:
        The path from `root` of each name that has an image.
    """
    images = images_below(root)
    existing = set(images)
    paths = {name: name for name in names if name in existing or os.path.isfile(os.path.join(root, name))}
    if len(paths) == len(set(names)):
        return paths

    cached_split_of_folder = cache(split_of_folder)

    def split_of_path(path: str) -> str | None:
        return cached_split_of_folder(path.rpartition("/")[0])

    names_by_split: dict[str | None, list[str]] = {}
    for name in names:
        names_by_split.setdefault(split_of_path(name) or split, []).append(name)
    for wanted_split, split_names in names_by_split.items():
        allowed = (image for image in images if not wanted_split or split_of_path(image) in (wanted_split, None))
        for name, image in ImageIndex(allowed).find_all(split_names, root / listed_in.name).items():
            if image:
                paths.setdefault(name, image)
    return paths


def find_moved(root: Path, old_path: str, listed_in: Path) -> Path | None:
    """The list, or the folder of images, that a path from another computer stands for below `root`."""
    old_parts = re.split(r"[/\\]+", old_path.strip("/\\"))
    candidates: set[str] = set()
    for file in files_below(root, LAYOUT_DEPTH):
        name = file.rpartition("/")[2]
        if is_image(name):
            candidates.update(map(str, PurePosixPath(file).parents[:-1]))
        elif name.casefold() == old_parts[-1].casefold():
            candidates.add(file)
    # valid/images must not be taken for train/images, although both end in `images`.
    wanted_split = split_of_folder("/".join(old_parts[-2:]))
    allowed = sorted(path for path in candidates if split_of_folder(path) == wanted_split)
    match = ImageIndex(allowed).find("/" + "/".join(old_parts), listed_in)
    return root / match if match else None
