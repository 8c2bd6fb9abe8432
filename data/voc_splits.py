"""Which VOC year to read, and how its lists become splits."""

from pathlib import Path

from espalier.console import say
from espalier.errors import UserError
from espalier.records import Records

from .voc import LAYOUT, find_years, read_list, read_voc

DEFAULT_YEAR = 2011


def choose_year(root: Path, asked: int | None) -> tuple[int | None, Path]:
    """The year that was asked for; else 2011; else the only one."""
    years = find_years(root)
    if not years:
        raise UserError(f"data.root={root} holds no VOC set: no folder such as VOCdevkit/VOC2011 with {LAYOUT}.")
    if (year := asked or DEFAULT_YEAR) in years:
        return year, years[year]
    if asked or len(years) > 1:
        raise UserError(f"{root} has no VOC {year}. Set data.year to one of {', '.join(map(str, years))}.")
    ((only, folder),) = years.items()
    say(f"There is no VOC {DEFAULT_YEAR} here, so this run takes {folder}.")
    return only, folder


def read_lists(folder: Path, limit: int | None = None) -> tuple[Records, Records | None, Records | None]:
    """Training, validation and test pictures, as far as the set has them. Without test labels, `val` is the test."""
    train, val, trainval, test = (read_list(folder, split) for split in ("train", "val", "trainval", "test"))
    if not (train and val):
        train, val = trainval or train or val, None
    if train is None:
        train, test = test, None
    if train is None:
        raise UserError(f"{folder / 'ImageSets/Main'} has no train.txt, val.txt, trainval.txt or test.txt.")
    if test is None:
        val, test = None, val
    listed = [*train, *(val or ()), *(test or ())]
    if len(set(listed)) < len(listed):
        twice = next(name for name in (*(val or ()), *(test or ())) if listed.count(name) > 1)
        raise UserError(f"{folder / 'ImageSets/Main'} lists {twice} in two splits. Remove it from one.")
    held_out = (read_voc(folder, names[:limit]) if names else None for names in (val, test))
    return read_voc(folder, train[:limit]), next(held_out), next(held_out)
