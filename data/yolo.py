"""YOLO's text labels: a file for each picture, with lines of `class centre_x centre_y width height` in fractions."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espalier.console import progress
from espalier.errors import UserError, skippable
from espalier.files import read_lines, read_yaml
from espalier.picture_index import pictures_below
from espalier.pictures import is_picture, picture_size
from espalier.records import Box, Record, Records

from . import voc

LAYOUT = "data.yaml"
SLACK = 0.5  # how far outside the picture a fraction may lie before it is taken for pixels


def find_description(folder: Path) -> Path | None:
    """labelImg writes no YAML, only `classes.txt`."""
    names = [LAYOUT, "data.yml", "dataset.yaml"]
    names += ["classes.txt", "labels/classes.txt"] * (not voc.loose_files(folder))
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_yolo(file: Path) -> tuple[Records, Records | None, Records | None]:
    """Training, validation and test pictures, as far as the set has them."""
    if file.suffix == ".txt":
        root, listed = file.parent.parent if file.parent.name == "labels" else file.parent, read_lines(file)
        return _records(root, _listed(root), dict(enumerate(name for _, name in listed))), None, None
    content = read_yaml(file)
    if not isinstance(content, dict) or not content.get("names") or not content.get("train"):
        raise UserError(f"{file} is not a YOLO data file: it needs `train` and `names`.")
    names, content["val"] = _names(file, content["names"]), content.get("val") or content.get("valid")

    def pictures(split: str) -> list[Path]:
        places = content.get(split) or []
        places = [place for place in (places if isinstance(places, list) else [places]) if place not in ("null", "~")]
        return list(
            dict.fromkeys(path for place in places for path in _listed(_locate(file, content.get("path"), place)))
        )

    train, val, test = map(pictures, ("train", "val", "test"))
    if not train:
        raise UserError(f"{file}: there are no pictures in train: {content['train']}.")
    val = [] if val == train else val  # a common way to say that there is no validation set
    test = [] if test in (train, val) else test
    held_out = (_records(file.parent, paths, names) if paths else None for paths in (val, test))
    return _records(file.parent, train, names), next(held_out), next(held_out)


def _names(file: Path, names: Any) -> dict[int, str]:
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not pairs or not all(str(key).isdecimal() and isinstance(name, str) and name.strip() for key, name in pairs):
        raise UserError(f"{file}: names should be a list, or numbers with a name each.")
    return {int(key): name.strip() for key, name in pairs}


def _locate(file: Path, base: Any, place: Any) -> Path:
    """`path` often names the machine where the set was made, and Roboflow writes ../train for train."""
    place = str(place).replace("\\", "/")
    tried = [file.parent / str(base or "") / place, file.parent / place, file.parent / place.removeprefix("../")]
    if not (found := next(filter(Path.exists, tried), None)):
        raise UserError(f"{file} names {place}, but there is no {os.path.normpath(tried[0])}.")
    return Path(os.path.normpath(found))


def _listed(place: Path) -> list[Path]:
    if place.is_dir():
        return [place / name for name in pictures_below(place)]
    return [Path(os.path.normpath(place.parent / line.replace("\\", "/"))) for _, line in read_lines(place)]


def _records(root: Path, pictures: list[Path], names: dict[int, str]) -> Records:
    """A picture without a label file shows no object."""

    listed = {picture.stem for picture in pictures}
    labels = {folder: _label_files(folder) for folder in {picture.parent for picture in pictures}}

    def records() -> Iterator[Record]:
        for folder in sorted(labels):  # a picture that is gone is then reported like any that cannot be read
            for stem in sorted(
                labels[folder].keys() - {path.stem for path in folder.glob("*") if is_picture(path.name)}
            ):
                if labels[folder][stem].parent != folder and stem != "classes" and stem not in listed:
                    yield Record(os.path.relpath(folder / f"{stem}.jpg", root))
        for picture in progress(pictures, "Reading YOLO labels"):
            size = picture_size(picture) or (0, 0)
            file = labels[picture.parent].get(picture.stem)
            yield Record(os.path.relpath(picture, root), tuple(_boxes(file, names, size) if file else ()), size=size)

    return Records.pack(root, records())


def _label_files(pictures: Path) -> dict[str, Path]:
    """By stem: those beside the pictures, and those in `labels` for the last `images` of their path."""
    places = [
        re.sub(r"(?i)(.*/|^)images(/|$)", rf"\1{word}\2", pictures.as_posix(), count=1) for word in ("Labels", "labels")
    ]
    return {file.stem: file for place in (pictures, *map(Path, places)) for file in place.glob("[!.]*.[tT][xX][tT]")}


def _boxes(file: Path, names: dict[int, str], size: tuple[int, int]) -> Iterator[Box]:
    for number, line in read_lines(file):
        with skippable():
            yield _box(file, number, line, names, size)


def _box(file: Path, number: int, line: str, names: dict[int, str], size: tuple[int, int]) -> Box:
    """A polygon becomes the box round it."""
    words = (
        [word.strip(",;") for word in line.split()]
        if len(line.split()) > 1
        else re.split(";" if ";" in line else ",", line)
    )
    try:
        index, *values = (float(word.replace(",", ".")) for word in words)
        if len(values) == 4 and min(values[2:]) >= 0:
            x, y, width, height = values
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        elif len(values) < 6 or len(values) % 2:
            raise ValueError
    except ValueError as error:
        raise UserError(f"{file}, line {number}: expected 'class centre_x centre_y width height'.") from error
    if index not in names:
        raise UserError(f"{file}, line {number}: class {words[0]} has no name. There are {len(names)}, counted from 0.")
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise UserError(f"{file}, line {number}: coordinates are fractions of the picture, from 0 to 1.")
    xs, ys = [value * size[0] for value in values[::2]], [value * size[1] for value in values[1::2]]
    return Box(names[int(index)], min(xs), min(ys), max(xs), max(ys))
