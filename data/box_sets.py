"""Reading a box set, which is a set of images with a box round each object, from any of our formats."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from espalier.errors import NoDataError, UserError
from espalier.io.cache import Cache
from espalier.records import Protocol, Records
from espalier.settings.defaults import box_formats
from espalier.vision.image_index import is_data_folder

from .formats import coco_layouts, voc, yolo
from .formats.create_ml import CREATE_ML
from .formats.cvat import CVAT
from .formats.label_studio import LABEL_STUDIO
from .formats.other_formats import refuse_other_formats
from .formats.tool_exports import ExportFormat, read_export
from .formats.voc_splits import choose_year, is_pascal, protocol_of_year, read_lists
from .reading.locate import SetTest, find_set, sets_in, subfolders
from .reading.parts import Parts, arrange_parts, divide_into_parts
from .reading.split_names import LABEL_FOLDERS, is_split_name


class BoxSet(NamedTuple):
    """What a reader returns. A split that is None is drawn from the training images."""

    train: Records
    val: Records | None
    test: Records | None
    protocol: Protocol = "coco"  # whose detection metrics to report
    supercategories: Mapping[str, str] = {}  # the parent of each class
    category_ids: Mapping[str, str] = {}  # COCO's id of each class, for result files

    @property
    def parts(self) -> Parts:
        return Parts(self.train, self.val, self.test)


# Takes a file or a folder, and the value of `data.year`. Returns None if no set of its format is there.
type BoxReader = Callable[[Path, int | None], BoxSet | None]


def box_readers(cache: Cache | None = None) -> dict[str, BoxReader]:
    """By format, in the order in which they are tried. COCO's reader keeps an index of its files in `cache`."""
    readers = {name: resolve_name(target) for name, target in box_formats().items()}
    readers["coco"] = partial(readers["coco"], cache=cache)
    return readers


def read_box_set(place: Path, key: str, box_format: str | None, year: int | None, cache: Cache | None = None) -> BoxSet:
    """Read a set, or say why there is none.

    Args:
        place: A set's folder, a folder that holds one, or its annotation file.
        key: The setting that named `place`, for messages.
        box_format: One of `configs/box_formats.yaml`. By default, the first that is there.
        year: Chooses among several years of VOC.
        cache: Keeps an index of the set, so that it is read faster the next time.
    """
    readers = box_readers(cache)
    if box_format is not None:
        if box_format not in readers:
            raise UserError(f"The format of a box set is one of {', '.join(readers)}, not {box_format}.")
        readers = {box_format: readers[box_format]}
    for reader in readers.values():
        if box_set := reader(place, year):
            return box_set
    if box_format is None:
        refuse_other_formats(place)
    raise NoDataError(
        f"{key}={place} holds no {box_format or 'box'} set, there or one folder down. COCO has a JSON file of images "
        "and annotations, VOC has an XML file for each image, and YOLO has a data.yaml or a classes.txt. "
        "data.boxes may also name the annotation file itself."
    )


def coco_set(place: Path, year: int | None, cache: Cache | None = None) -> BoxSet | None:
    if place.is_file():
        if place.suffix.lower() != ".json" or coco_layouts.is_another_format(place):
            return None
        folder = place.parents[1] if place.parent.name == "annotations" else place.parent
        files = {"train": place}
    elif set_folder := _find_folder(place, "coco", _is_usual_coco, coco_layouts.is_coco):
        folder = set_folder
        files = coco_layouts.split_files(folder)
    else:
        return None

    records: dict[str, Records] = {}
    supercategories: dict[str, str] = {}
    category_ids: dict[str, str] = {}
    for split, file in files.items():
        coco = coco_layouts.read_split(folder, file, cache)
        records[split] = coco.records
        supercategories |= coco.supercategories
        category_ids = coco.category_ids  # those of the last split, which results are written for

    if list(records) == ["train"] and not coco_layouts.official_files(folder):
        parts = divide_into_parts(folder, records["train"])
    else:
        parts = arrange_parts(folder, records)
    return BoxSet(*parts, "coco", supercategories, category_ids)


def voc_set(place: Path, year: int | None) -> BoxSet | None:
    """As is usual for detectors, PASCAL's own `train` and `val` are pooled where there is a test set."""
    if not place.is_dir():
        return None
    if not voc.find_years(place):
        folder = _find_folder(place, "voc", voc.has_usual_loose_files, voc.has_loose_files)
        if folder is None:
            return None
        return BoxSet(*divide_into_parts(folder, voc.read_loose(folder)), "voc")

    year, folder = choose_year(place, year)
    train, val, test = read_lists(folder)
    if val and is_pascal(folder, year, train):
        train = Records.pack(train.root, (*train, *val))
        val = None
    return BoxSet(train, val, test, protocol_of_year(year))


def yolo_set(place: Path, year: int | None) -> BoxSet | None:
    if place.is_file():
        is_description = place.suffix.lower() in yolo.DESCRIPTION_SUFFIXES
        return BoxSet(*yolo.read_yolo(place)) if is_description else None
    folder = _find_folder(place, "yolo", yolo.has_usual_description, yolo.is_yolo)
    return BoxSet(*yolo.read_yolo(folder)) if folder else None


def cvat_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "cvat", CVAT)


def label_studio_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "labelstudio", LABEL_STUDIO)


def create_ml_set(place: Path, year: int | None) -> BoxSet | None:
    return _exported_set(place, "createml", CREATE_ML)


def _exported_set(place: Path, format_name: str, export_format: ExportFormat) -> BoxSet | None:
    export = find_set(place, format_name, export_format.files_in, "data.boxes")
    return BoxSet(*read_export(export, export_format)) if export else None


def _is_usual_coco(folder: Path) -> bool:
    return "train" in coco_layouts.usual_files(folder)


def _find_folder(place: Path, format_name: str, is_usual: SetTest, is_set: SetTest) -> Path | None:
    """The folder of a set at or directly below `place`.

    Args:
        place: The folder that the user named.
        format_name: Among several sets, the one in a folder of this name is taken.
        is_usual: Knows a set in the format's usual layout, by the names of its files.
        is_set: Knows any set of the format, by what its files hold. A usual set of any format goes first.
    """
    usual_folders = sets_in(place, is_usual)
    if not usual_folders:
        if _holds_a_usual_set(place):
            return None
        return find_set(place, format_name, is_set, "data.boxes")
    if all(_is_part_of_a_set(folder) for folder in usual_folders if folder != place) and is_set(place):
        return place
    return find_set(place, format_name, is_usual, "data.boxes")


def _holds_a_usual_set(place: Path) -> bool:
    usual_layouts = (_is_usual_coco, yolo.has_usual_description, voc.has_usual_loose_files)
    return bool(voc.find_years(place)) or any(sets_in(place, layout) for layout in usual_layouts)


def _is_part_of_a_set(folder: Path) -> bool:
    """`train` beside `valid` may look like a set of its own, and so may `labels` without its images."""
    if is_split_name(folder.name):
        return sum(is_split_name(sibling.name) for sibling in subfolders(folder.parent)) > 1
    return folder.name.lower() in LABEL_FOLDERS and not is_data_folder(folder)
