"""The file that describes a YOLO set: a data.yaml, or darknet's obj.data."""

import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.files import read_lines, read_yaml
from espalier.io.findings import note
from espalier.vision.image_index import images_below

from ..reading.locate import find_images, find_moved
from ..reading.object_log import warn
from ..reading.split_names import SPLITS, split_of

_READ_KEYS = {"names", "nc", "classes", "path", "kpt_shape"}
_HARMLESS_KEYS = {"roboflow", "download", "flip_idx", "kpt_names", "channels", "backup", "results", "eval"}
_ROBOFLOW_PLACE = re.compile(r"\.\./(valid|test)/images")  # written whether or not the set has that split


class Description(NamedTuple):
    root: Path
    images: dict[str, list[Path]]  # by split
    names: dict[int, str]  # of the classes, by index
    keypoint_values: int = 0  # how many numbers follow the box on a line of a pose set


def read_description(file: Path) -> Description:
    is_darknet = file.suffix.lower() == ".data"
    content = _darknet_options(file) if is_darknet else read_yaml(file)
    incomplete = f"{file} is not a YOLO data file: it needs `train` and `names`."
    if not isinstance(content, dict) or not content.get("names"):
        raise UserError(incomplete)

    if is_darknet:
        names = read_names(_require_path(file, None, content["names"]))
        count_key = "classes"
    else:
        names = _yaml_names(file, content["names"])
        count_key = "nc"
    stated_count = content.get(count_key)
    if stated_count and str(stated_count) != str(len(names)):
        raise UserError(
            f"{file}: {count_key} is {stated_count}, but there are {len(names)} names: "
            f"{some_of(names.values())}. Correct one of the two."
        )

    images = _images_by_split(file, content)
    if not images:
        raise UserError(incomplete)
    return Description(file.parent, images, names, _keypoint_values(file, content.get("kpt_shape")))


def read_names(file: Path) -> dict[int, str]:
    """A file with the name of a class on each line."""
    lines = read_lines(file)
    if not lines:
        raise UserError(f"{file} is empty. It should name a class on each line.")
    return dict(enumerate(name for _, name in lines))


def _darknet_options(file: Path) -> dict[str, str]:
    lines = [line.partition("=") for _, line in read_lines(file) if not line.startswith(("#", ";"))]
    return {key.strip(): value.strip() for key, _, value in lines}


def _yaml_names(file: Path, names: object) -> dict[int, str]:
    if isinstance(names, list):
        names = dict(enumerate(names))

    def is_valid(index: object, name: object) -> bool:
        return str(index).isdecimal() and isinstance(name, str) and bool(name.strip())

    if not isinstance(names, dict) or not all(is_valid(index, name) for index, name in names.items()):
        raise UserError(f"{file}: names should be a list, or numbers with a name each.")
    return {int(index): name.strip() for index, name in names.items()}


def _keypoint_values(file: Path, shape: object) -> int:
    if not shape:
        return 0
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(count).isdecimal() for count in shape)):
        raise UserError(f"{file}: kpt_shape should be the keypoints and the numbers of each, such as [17, 3].")
    note(f"{file} describes a pose set. Its boxes are read, and its keypoints are not used.")
    return math.prod(map(int, shape))


def _images_by_split(file: Path, content: dict[str, Any]) -> dict[str, list[Path]]:
    keys = [key for key in content if key not in _READ_KEYS | _HARMLESS_KEYS]
    if unused := [key for key in keys if not _split_of_key(key)]:
        note(f"{file} also has {some_of(unused, 12)}, which Espalier does not use.")
    images: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for key in keys:
        if split := _split_of_key(key):
            places = content[key] if isinstance(content[key], list) else [content[key]]
            for place in places:
                images[split] += _images_at(file, content.get("path"), key, str(place))
    return {split: list(dict.fromkeys(paths)) for split, paths in images.items() if paths}


def _split_of_key(key: str) -> str | None:
    if key == "default":  # CVAT's name for a set without splits
        return "train"
    if key == "trainval" or not key.isalpha():  # `test_size` names no images
        return None
    return split_of(key)


def _images_at(file: Path, base: object, key: str, place: str) -> list[Path]:
    """The images in the folder or list `place`, which `file` names under `key`. `base` is its value of `path`."""
    if place in ("", "None", "null", "~"):
        return []
    if _ROBOFLOW_PLACE.fullmatch(place) and not _find_path(file, base, place):
        warn(f"{file} names {place}, which is not there. The set is read without it.")
        return []
    images = _list_images(_require_path(file, base, place), file.parent)
    if not images:
        if split_of(key) == "train":
            raise UserError(f"{file}: there are no images in {key}: {place}.")
        warn(f"{file}: there are no images in {key}: {place}. The set is read without it.")
    return images


def _require_path(file: Path, base: object, place: str) -> Path:
    path = _find_path(file, base, place)
    if path is None:
        raise UserError(f"{file} names {place}, which is neither there nor below {file.parent}.")
    return path


def _find_path(file: Path, base: object, place: str) -> Path | None:
    """Paths often name the computer where the set was made, and Roboflow writes ../train for train."""
    place = place.replace("\\", "/")
    folder = file.parent
    candidates = [folder / str(base or "") / place, folder / place, folder / place.removeprefix("../")]
    path = next(filter(os.path.exists, candidates), None) or find_moved(folder, place, file)
    return Path(os.path.normpath(path)) if path else None


def _list_images(place: Path, root: Path) -> list[Path]:
    """Those in a folder, or those that a text file lists. Listed images that have moved are sought below `root`."""
    if place.is_dir():
        return [place / name for name in images_below(place)]
    names = [line.replace("\\", "/") for _, line in read_lines(place)]
    paths = {name: place.parent / name for name in names}
    if moved := [name for name, path in paths.items() if not os.path.isfile(path)]:
        paths |= {name: root / image for name, image in find_images(root, moved, place).items()}
    return [Path(os.path.normpath(paths[name])) for name in names]
