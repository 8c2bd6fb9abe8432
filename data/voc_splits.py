"""Which VOC year to read, and how its lists become splits."""

from pathlib import Path

from espalier.console import say
from espalier.errors import UserError, some_of
from espalier.records import Records

from .box_splits import Parts, arrange
from .voc import LAYOUT, database_of, find_years, read_list, read_voc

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
    if len(years[year]) > 1:
        raise UserError(
            f"{root} holds VOC {year} more than once: {some_of(map(str, years[year]))}. "
            "Unpack its archives into one folder, or name one as data.root."
        )
    return year, years[year][0]


def read_lists(folder: Path, limit: int | None = None) -> Parts:
    """Training, validation and test images, as far as the set has them."""
    train, val, trainval, test = (read_list(folder, split) for split in ("train", "val", "trainval", "test"))
    if trainval and not (train and val):
        held_out = set(val or ())
        train = [name for name in trainval if name not in held_out]
    if not (train or val or test):
        raise UserError(f"{folder / 'ImageSets/Main'} has no train.txt, val.txt, trainval.txt or test.txt.")
    return arrange(folder, *(read_voc(folder, names[:limit]) if names else None for names in (train, val, test)))


def is_pascal(folder: Path, year: int | None, train: Records) -> bool:
    """Users put their own sets into folders such as VOC2007 too, and copy PASCAL's XML as a template."""
    if year not in PASCAL_YEARS or not PASCAL_CLASSES.issuperset(train.classes):
        return False
    return database_of(folder, train.path(0).stem).startswith("The VOC20")
