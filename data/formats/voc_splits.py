"""Which VOC year to read, and how its lists become splits."""

from collections.abc import Iterable
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.io.findings import note
from espalier.records import Records

from ..reading.box_splits import Parts, arrange
from ..reading.split_names import SPLITS, is_split_name, split_of
from .voc import LAYOUT, annotations_of, find_years, read_list, read_voc
from .voc_xml import parse

DEFAULT_YEAR = 2011
PASCAL_YEARS = range(2007, 2013)
_CLASS_NAMES = """
aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant sheep sofa
train tvmonitor
"""
PASCAL_CLASSES = frozenset(_CLASS_NAMES.split())


def choose_year(root: Path, asked: int | None) -> tuple[int | None, Path]:
    """The year that was asked for; else 2011; else the only one."""
    years = find_years(root)
    if not years:
        raise UserError(f"data.root={root} holds no VOC set: no folder such as VOCdevkit/VOC2011 with {LAYOUT}.")
    year: int | None = asked or DEFAULT_YEAR
    if year not in years:
        if asked or len(years) > 1:
            raise UserError(f"{root} has no VOC {year}. Set data.year to one of {', '.join(map(str, years))}.")
        (year,) = years
        if year:
            say(f"There is no VOC {DEFAULT_YEAR} here, so this run takes {years[year][0]}.")
    if len(years[year]) > 1 and year is None:
        raise UserError(f"{root} holds several VOC sets: {some_of(map(str, years[year]))}. Name one as data.root.")
    if len(years[year]) > 1:
        raise UserError(
            f"{root} holds VOC {year} more than once: {some_of(map(str, years[year]))}. "
            "Unpack its archives into one folder, or name one as data.root."
        )
    return year, years[year][0]


def read_lists(folder: Path, limit: int | None = None) -> Parts:
    """Training, validation and test images, as far as the set has them."""
    annotations = annotations_of(folder)
    stems = [file.stem for file in sorted((folder / "ImageSets/Main").glob("[!.]*.txt"))]
    # dog_train.txt says which training images show a dog. CVAT names a list after its task's subset, or `default`.
    other_lists = [stem for stem in stems if not is_split_name(stem.rpartition("_")[2])]

    def listed(lists: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(name for stem in lists for name in read_list(folder, stem) or ()))

    split_lists = [stem for stem in stems if is_split_name(stem) and stem.lower() != "trainval"]
    train, val, test = (listed(stem for stem in split_lists if split_of(stem) == split) for split in SPLITS)
    if not (train and val):
        whole = listed(stem for stem in stems if stem.lower() == "trainval") or train
        if not whole and other_lists:
            whole = listed(other_lists)
            note(f"{folder} has no train.txt, so the images of {some_of(other_lists)} are for training.")
        if not (whole or val or test):
            whole = list(annotations)
            note(f"{folder} lists no images in ImageSets/Main, so all of its XML files are read as one set.")
        held_out = set(val)
        train = [name for name in whole if name not in held_out]
    if unlisted := sorted(annotations.keys() - {*train, *val, *test}):
        first = annotations[unlisted[0]]
        note(f"{len(unlisted):,} XML files are in no split's list, and are not used. The first: {first}")
    return arrange(folder, *(read_voc(folder, names[:limit]) if names else None for names in (train, val, test)))


def is_pascal(folder: Path, year: int | None, train: Records) -> bool:
    """Users put their own sets into folders such as VOC2007 too, and copy PASCAL's XML as a template."""
    if year not in PASCAL_YEARS or not PASCAL_CLASSES.issuperset(train.classes):
        return False
    first = annotations_of(folder).get(train.path(0).stem)
    return first is not None and (parse(first).findtext("source/database") or "").strip().startswith("The VOC20")
