"""Each kind of data set as pictures with boxes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from espalier.components import shipped_config
from espalier.errors import NoDataError, UserError
from espalier.records import Protocol, Records

from . import coco, voc, yolo
from .locate import find_set
from .voc_splits import choose_year, is_pascal, read_lists


class BoxSet(NamedTuple):
    train: Records
    val: Records | None
    test: Records | None
    protocol: Protocol = "coco"
    supercategories: Mapping[str, str] = {}
    category_ids: Mapping[str, str] = {}


def box_readers() -> dict[str, Callable[[Path, int | None], BoxSet | None]]:
    return {name: resolve_name(target) for name, target in shipped_config("box_formats").items()}


def read_box_set(place: Path, key: str, kind: str | None, year: int | None) -> BoxSet:
    """`place` is a set, a folder that holds one, or its annotation file. Without a `kind`, the first that is there."""
    formats = box_readers()
    if kind not in (None, *formats):
        raise UserError(f"The format of a box set is one of {', '.join(formats)}, not {kind}.")
    for read in [formats[kind]] if kind else formats.values():
        if found := read(place, year):
            return found
    raise NoDataError(
        f"{key}={place} holds no {kind or 'box'} set, there or one folder down. COCO has {coco.LAYOUT}; "
        f"VOC has {voc.LAYOUT}, or XML files beside the pictures; YOLO has {yolo.LAYOUT}."
    )


def coco_set(place: Path, year: int | None) -> BoxSet | None:
    if place.is_file():
        files = {"train": place} if place.suffix.lower() == ".json" else None
        folder: Path | None = place.parents[place.parent.name == "annotations"]
    else:
        folder = find_set(place, "coco", lambda folder: "train" in coco.split_files(folder), "data.boxes")
        files = coco.split_files(folder) if folder else None
    if not (folder and files):
        return None
    sets = {split: coco.read_split(folder, file) for split, file in files.items()}
    above = {name: parent for one in sets.values() for name, parent in one.supercategories.items()}
    # A test file without boxes is one whose labels are not public.
    val, test = (sets[split].records if split in sets else None for split in ("val", "test"))
    val, test = (val, test) if test and test.box_classes() else (None, val)
    return BoxSet(sets["train"].records, val, test, "coco", above, list(sets.values())[-1].category_ids)


def voc_set(place: Path, year: int | None) -> BoxSet | None:
    """As is usual for detectors, PASCAL's own `train` and `val` are pooled where there is a test set."""
    if place.is_dir() and voc.find_years(place):
        year, folder = choose_year(place, year)
        train, val, test = read_lists(folder)
        protocol: Protocol = "voc2007" if year == 2007 else "voc"
        if val and is_pascal(folder, year, train):
            return BoxSet(Records.pack(train.root, (*train, *val)), None, test, protocol)
        return BoxSet(train, val, test, protocol)
    loose = find_set(place, "voc", voc.loose_files, "data.boxes") if place.is_dir() else None
    return BoxSet(voc.read_loose(loose), None, None, "voc") if loose else None


def yolo_set(place: Path, year: int | None) -> BoxSet | None:
    if place.is_file():
        file = place if place.suffix.lower() in (".yaml", ".yml") else None
    else:
        folder = find_set(place, "yolo", yolo.find_description, "data.boxes")
        file = folder and yolo.find_description(folder)
    if not file:
        return None
    train, val, test = yolo.read_yolo(file)
    return BoxSet(train, val, test) if test and test.box_classes() else BoxSet(train, None, val)
