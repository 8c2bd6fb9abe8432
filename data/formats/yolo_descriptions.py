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

from ..reading.box_checks import warn
from ..reading.locate import find_images, find_moved
from ..reading.split_names import SPLITS, split_of

_READ_KEYS = {"names", "nc", "classes", "path", "kpt_shape"}
_HARMLESS_KEYS = {"roboflow", "download", "flip_idx", "kpt_names", "channels", "backup", "results", "eval"}
_ROBOFLOW_PLACE = re.compile(r"\.\./(valid|test)/images")  # written whether or not the set has that split


class Description(NamedTuple):
    root: Path
    images: dict[str, list[Path]]  # by split
    names: dict[int, str]
    keypoint_values: int = 0


def read_description(file: Path) -> Description:
    is_darknet = file.suffix.lower() == ".data"
    content = _darknet_options(file) if is_darknet else read_yaml(file)
    if not isinstance(content, dict) or not content.get("names"):
        raise UserError(f"{file} is not a YOLO data file: it needs `train` and `names`.")
    names = read_names(_locate(file, None, content["names"])) if is_darknet else _names(file, content["names"])
    count_key = "classes" if is_darknet else "nc"
    if str(content.get(count_key) or len(names)) != str(len(names)):
        raise UserError(
            f"{file}: {count_key} is {content[count_key]}, but there are {len(names)} names: "
            f"{some_of(names.values())}. Correct one of the two."
        )

    keys = [key for key in content if key not in _READ_KEYS | _HARMLESS_KEYS]
    split_keys = {key: split for key in keys if (split := "train" if key == "default" else _split_of_key(key))}
    if unused := [key for key in keys if key not in split_keys]:
        note(f"{file} also has {some_of(unused, 12)}, which Espalier does not use.")
    images: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for key, split in split_keys.items():
        images[split] += _images_of(file, content.get("path"), key, content[key])
    if not any(images.values()):
        raise UserError(f"{file} is not a YOLO data file: it needs `train` and `names`.")
    distinct = {split: list(dict.fromkeys(paths)) for split, paths in images.items() if paths}
    return Description(file.parent, distinct, names, _keypoint_values(file, content.get("kpt_shape")))


def read_names(file: Path) -> dict[int, str]:
    """A class a line."""
    if not (lines := read_lines(file)):
        raise UserError(f"{file} is empty. It should name a class on each line.")
    return dict(enumerate(name for _, name in lines))


def _split_of_key(key: str) -> str | None:
    """`test_size` names no images."""
    return split_of(key) if key.isalpha() and key != "trainval" else None


def _darknet_options(file: Path) -> dict[str, str]:
    lines = [line.partition("=") for _, line in read_lines(file) if not line.startswith(("#", ";"))]
    return {key.strip(): value.strip() for key, _, value in lines}


def _names(file: Path, names: Any) -> dict[int, str]:
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not pairs or not all(str(key).isdecimal() and isinstance(name, str) and name.strip() for key, name in pairs):
        raise UserError(f"{file}: names should be a list, or numbers with a name each.")
    return {int(key): name.strip() for key, name in pairs}


def _keypoint_values(file: Path, shape: Any) -> int:
    if not shape:
        return 0
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(count).isdecimal() for count in shape)):
        raise UserError(f"{file}: kpt_shape should be the keypoints and the numbers of each, such as [17, 3].")
    note(f"{file} describes a pose set. Its boxes are read, and its keypoints are not used.")
    return math.prod(map(int, shape))


def _images_of(file: Path, base: Any, key: str, places: Any) -> list[Path]:
    """`places` are folders and lists, or just one."""
    images = []
    for place in map(str, places if isinstance(places, list) else [places]):
        if place in ("", "None", "null", "~"):
            continue
        if _ROBOFLOW_PLACE.fullmatch(place) and not _find(file, base, place):
            warn(f"{file} names {place}, which is not there. The set is read without it.")
            continue
        location = _locate(file, base, place)
        if not (found := _listed(location, file.parent)):
            if split_of(key) == "train":
                raise UserError(f"{file}: there are no images in {key}: {place}.")
            warn(f"{file}: there are no images in {key}: {place}. The set is read without it.")
        images += found
    return images


def _locate(file: Path, base: Any, place: str) -> Path:
    if not (found := _find(file, base, place)):
        raise UserError(f"{file} names {place}, which is neither there nor below {file.parent}.")
    return found


def _find(file: Path, base: Any, place: str) -> Path | None:
    """Paths often name the computer where the set was made, and Roboflow writes ../train for train."""
    place = place.replace("\\", "/")
    tried = [file.parent / str(base or "") / place, file.parent / place, file.parent / place.removeprefix("../")]
    found = next(filter(os.path.exists, tried), None) or find_moved(file.parent, place, file)
    return found and Path(os.path.normpath(found))


def _listed(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return [place / name for name in images_below(place)]
    names = [line.replace("\\", "/") for _, line in read_lines(place)]
    paths = {name: place.parent / name for name in names}
    if moved := [name for name, path in paths.items() if not os.path.isfile(path)]:
        paths |= {name: root / file for name, file in find_images(root, moved, place).items()}
    return [Path(os.path.normpath(paths[name])) for name in names]
