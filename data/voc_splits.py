"""Which VOC year to read, and how its lists become splits."""

from pathlib import Path

from espalier.console import say
from espalier.errors import UserError, some_of
from espalier.records import Records

from .voc import LAYOUT, find_years, read_list, read_voc

DEFAULT_YEAR = 2011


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
        say(f"There is no VOC {DEFAULT_YEAR} here, so this run takes {years[year][0]}.")
    if len(years[year]) > 1:
        raise UserError(
            f"{root} holds VOC {year} more than once: {some_of(map(str, years[year]))}. "
            "Unpack its archives into one folder, or name one as data.root."
        )
    return year, years[year][0]


def read_lists(
    folder: Path, limit: int | None = None, only_test_will_do: bool = False
) -> tuple[Records, Records | None, Records | None]:
    """Training, validation and test pictures, as far as the set has them. Without test labels, `val` is the test."""
    train, val, trainval, test = (read_list(folder, split) for split in ("train", "val", "trainval", "test"))
    if not (train and val):
        train, val = trainval or train or val, None
    if train is None and only_test_will_do:
        train, test = test, None
    if train is None:
        raise UserError(f"{folder / 'ImageSets/Main'} has no train.txt, val.txt or trainval.txt.")
    if test is None:
        val, test = None, val
    listed = [*train, *(val or ()), *(test or ())]
    if len(set(listed)) < len(listed):
        twice = next(name for name in (*(val or ()), *(test or ())) if listed.count(name) > 1)
        raise UserError(f"{folder / 'ImageSets/Main'} lists {twice} in two splits. Remove it from one.")
    held_out = (read_voc(folder, names[:limit]) if names else None for names in (val, test))
    return read_voc(folder, train[:limit]), next(held_out), next(held_out)
