"""Which VOC year to read, and how its lists become splits."""

from collections.abc import Iterable
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.io.findings import note
from espalier.records import Protocol, Records

from ..reading.parts import Parts, arrange_parts
from ..reading.split_names import SPLITS, is_split_name, split_of
from .voc import LAYOUT, annotations_of, find_years, read_list, read_voc
from .voc_xml import parse, text_of

DEFAULT_YEAR = 2011
PASCAL_YEARS = range(2007, 2013)
_CLASS_NAMES = """
aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant sheep sofa
train tvmonitor
"""
PASCAL_CLASSES = frozenset(_CLASS_NAMES.split())


def choose_year(root: Path, wanted_year: int | None) -> tuple[int | None, Path]:
    """A year and its folder: the one that is wanted, or else 2011, or else the only one."""
    folders_by_year = find_years(root)
    if not folders_by_year:
        raise UserError(f"data.root={root} holds no VOC set: no folder such as VOCdevkit/VOC2011 with {LAYOUT}.")
    year: int | None = wanted_year or DEFAULT_YEAR
    if year not in folders_by_year:
        if wanted_year or len(folders_by_year) > 1:
            years = ", ".join(map(str, folders_by_year))
            raise UserError(f"{root} has no VOC {year}. Set data.year to one of {years}.")
        (year,) = folders_by_year
        if year:
            say(f"There is no VOC {DEFAULT_YEAR} here, so this run takes {folders_by_year[year][0]}.")

    folders = folders_by_year[year]
    if len(folders) == 1:
        return year, folders[0]
    listed = some_of(map(str, folders))
    if year is None:
        raise UserError(f"{root} holds several VOC sets: {listed}. Name one as data.root.")
    raise UserError(
        f"{root} holds VOC {year} more than once: {listed}. "
        "Unpack its archives into one folder, or name one as data.root."
    )


def protocol_of_year(year: int | None) -> Protocol:
    """VOC 2007 samples the precision-recall curve at 11 points. Later years take the area under it."""
    return "voc2007" if year == 2007 else "voc"


def read_lists(folder: Path, limit: int | None = None) -> Parts:
    """Training, validation and test images, as far as the set has them, and at most `limit` of each."""
    annotations = annotations_of(folder)
    names_by_split = _names_by_split(folder)
    if not any(names_by_split.values()):
        names_by_split["train"] = list(annotations)
        note(f"{folder} lists no images in ImageSets/Main, so all of its XML files are read as one set.")
    if unlisted := sorted(set(annotations).difference(*names_by_split.values())):
        first = annotations[unlisted[0]]
        note(f"{len(unlisted):,} XML files are in no split's list, and are not used. The first: {first}")
    parts = {split: read_voc(folder, names[:limit]) for split, names in names_by_split.items() if names}
    return arrange_parts(folder, parts)


def _names_by_split(folder: Path) -> dict[str, list[str]]:
    all_lists = [file.stem for file in sorted((folder / "ImageSets/Main").glob("[!.]*.txt"))]
    trainval_lists = [name for name in all_lists if name.lower() == "trainval"]
    split_lists = [name for name in all_lists if is_split_name(name) and name not in trainval_lists]
    # dog_train.txt says which training images show a dog. CVAT names a list after its task's subset, or `default`.
    other_lists = [name for name in all_lists if not is_split_name(name.rpartition("_")[2])]

    def names_in(lists: Iterable[str]) -> list[str]:
        names = []
        for list_name in lists:
            names += read_list(folder, list_name) or []
        return list(dict.fromkeys(names))

    train, val, test = (names_in(name for name in split_lists if split_of(name) == split) for split in SPLITS)
    if not (train and val):
        trainval = names_in(trainval_lists) or train
        if not trainval and other_lists:
            trainval = names_in(other_lists)
            note(f"{folder} has no train.txt, so the images of {some_of(other_lists)} are for training.")
        held_out = set(val)
        train = [name for name in trainval if name not in held_out]
    return {"train": train, "val": val, "test": test}


def is_pascal(folder: Path, year: int | None, train: Records) -> bool:
    """Users put their own sets into folders such as VOC2007 too, and copy PASCAL's XML as a template."""
    if year not in PASCAL_YEARS or not PASCAL_CLASSES.issuperset(train.classes):
        return False
    first_xml = annotations_of(folder).get(train.path(0).stem)
    return first_xml is not None and text_of(parse(first_xml), "source/database").startswith("The VOC20")
