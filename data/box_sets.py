"""Each kind of data set as images with boxes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from espalier.errors import NoDataError, UserError
from espalier.records import Protocol, Records
from espalier.settings.defaults import box_formats
from espalier.vision.image_index import is_data_folder

from .formats import coco_layouts, tool_exports, voc, yolo
from .formats.other_formats import refuse_other_formats
from .formats.voc_splits import choose_year, is_pascal, read_lists
from .reading.box_splits import arrange, divide
from .reading.locate import find_set, sets_in, subfolders
from .reading.split_names import LABEL_FOLDERS, SPLITS, is_split_name

SetTest = Callable[[Path], object]


class BoxSet(NamedTuple):
    train: Records
    val: Records | None
    test: Records | None
    protocol: Protocol = "coco"
    supercategories: Mapping[str, str] = {}
    category_ids: Mapping[str, str] = {}


def box_readers() -> dict[str, Callable[[Path, int | None], BoxSet | None]]:
    return {name: resolve_name(target) for name, target in box_formats().items()}


def read_box_set(place: Path, key: str, kind: str | None, year: int | None) -> BoxSet:
    """`place` is a set, a folder that holds one, or its annotation file. Without a `kind`, the first that is there."""
    formats = box_readers()
    if kind not in (None, *formats):
        raise UserError(f"The format of a box set is one of {', '.join(formats)}, not {kind}.")
    for read in [formats[kind]] if kind else formats.values():
        if found := read(place, year):
            return found
    if kind is None:
        refuse_other_formats(place)
    raise NoDataError(
        f"{key}={place} holds no {kind or 'box'} set, there or one folder down. COCO has a JSON file of images and "
        "annotations, VOC has an XML file for each image, and YOLO has a data.yaml or a classes.txt. "
        "data.boxes may also name the annotation file itself."
    )


def coco_set(place: Path, year: int | None) -> BoxSet | None:
    if place.is_file():
        if place.suffix.lower() != ".json" or coco_layouts.is_another_format(place):
            return None
        folder = place.parents[1] if place.parent.name == "annotations" else place.parent
        files = {"train": place}
    elif found := _find_folder(place, "coco", _is_usual_coco, coco_layouts.is_coco):
        folder, files = found, coco_layouts.split_files(found)
    else:
        return None
    sets = {split: coco_layouts.read_split(folder, file) for split, file in files.items()}
    if list(sets) == ["train"] and not coco_layouts.official_files(folder):
        parts = divide(folder, sets["train"].records)
    else:
        parts = arrange(folder, *(sets[split].records if split in sets else None for split in SPLITS))
    parents = {name: parent for one in sets.values() for name, parent in one.supercategories.items()}
    return BoxSet(*parts, "coco", parents, list(sets.values())[-1].category_ids)


def voc_set(place: Path, year: int | None) -> BoxSet | None:
    """As is usual for detectors, PASCAL's own `train` and `val` are pooled where there is a test set."""
    if not place.is_dir():
        return None
    if not voc.find_years(place):
        loose = _find_folder(place, "voc", voc.has_usual_loose_files, voc.has_loose_files)
        return BoxSet(*divide(loose, voc.read_loose(loose)), "voc") if loose else None
    year, folder = choose_year(place, year)
    train, val, test = read_lists(folder)
    protocol: Protocol = "voc2007" if year == 2007 else "voc"
    if val and is_pascal(folder, year, train):
        return BoxSet(Records.pack(train.root, (*train, *val)), None, test, protocol)
    return BoxSet(train, val, test, protocol)


def yolo_set(place: Path, year: int | None) -> BoxSet | None:
    if place.is_file():
        found = place if place.suffix.lower() in yolo.DESCRIPTION_SUFFIXES else None
    else:
        found = _find_folder(place, "yolo", yolo.has_usual_description, yolo.is_yolo)
    return BoxSet(*yolo.read_yolo(found)) if found else None


def cvat_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "cvat", tool_exports.CVAT)


def label_studio_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "labelstudio", tool_exports.LABEL_STUDIO)


def create_ml_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "createml", tool_exports.CREATE_ML)


def _exported_set(place: Path, kind: str, form: tool_exports.Format) -> BoxSet | None:
    found = find_set(place, kind, form.files_in, "data.boxes")
    return BoxSet(*tool_exports.read_export(found, form)) if found else None


def _is_usual_coco(folder: Path) -> bool:
    return "train" in coco_layouts.usual_files(folder)


def _find_folder(place: Path, kind: str, is_usual: SetTest, is_set: SetTest) -> Path | None:
    """A set in its format's usual layout goes before one that is known only by what its files hold."""
    usual = sets_in(place, is_usual)
    if not usual:
        return _find_unusual_folder(place, kind, is_set)
    if all(_is_part_of_a_set(folder) for folder in usual if folder != place) and is_set(place):
        return place
    return find_set(place, kind, is_usual, "data.boxes")


def _is_part_of_a_set(folder: Path) -> bool:
    """`train` beside `valid` may look like a set of its own, and so may `labels` without its images."""
    if is_split_name(folder.name):
        return sum(is_split_name(other.name) for other in subfolders(folder.parent)) > 1
    return folder.name.lower() in LABEL_FOLDERS and not is_data_folder(folder)


def _find_unusual_folder(place: Path, kind: str, is_set: SetTest) -> Path | None:
    usual_layouts = (_is_usual_coco, yolo.has_usual_description, voc.has_usual_loose_files)
    if voc.find_years(place) or any(sets_in(place, layout) for layout in usual_layouts):
        return None
    return find_set(place, kind, is_set, "data.boxes")
