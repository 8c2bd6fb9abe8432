"""The parts that a box set brings, as splits that share no image."""

import os
from functools import cache
from pathlib import Path

from espalier.errors import UserError
from espalier.io.files import read_lines
from espalier.io.findings import OddRows, note, skippable
from espalier.records import Records
from espalier.vision.image_index import ImageIndex

from .box_checks import check_plausible
from .box_spellings import with_one_spelling
from .split_names import SPLITS, is_split_name, split_of, split_of_folder

Parts = tuple[Records, Records | None, Records | None]  # training, validation and test images


def arrange(source: Path, train: Records | None, val: Records | None, test: Records | None) -> Parts:
    """The first part that a set has is for training. Without a labelled test part, `val` is the test."""
    named = {"train": train, "val": val, "test": test}
    parts = {name: records for name, records in named.items() if records}
    if not parts:
        raise UserError(f"{source} lists no images.")
    if len(parts) > 1 and test and not _is_labelled(test):
        note(f"The {len(test):,} test images of {source} have no labels, so they are not used.")
        del parts["test"]
    with skippable():
        if train and val and _is_labelled(train) and not _is_labelled(val):
            raise UserError(f"No labels were found for the val part of {source}, whose first image is {val.path(0)}.")
    parts = with_one_spelling(parts, source)
    for name, records in parts.items():
        check_plausible(records, f"the {name} part of {source}" if len(parts) > 1 else str(source))
    first, *held_out = _kept_apart(source, parts).items()
    if first[0] != "train":
        note(f"{source} has no train part, so its {first[0]} part takes that place.")
    match [records for _, records in held_out]:
        case [validation, final]:
            return first[1], validation, final
        case [final]:
            return first[1], None, final
        case _:
            return first[1], None, None


def _is_labelled(records: Records) -> bool:
    """With boxes or with tags. A subset shares the values of the whole, so its rows must be looked at."""
    return any((column.ends > column.starts).any() for column in (records.boxes, records.labels))


def divide(folder: Path, records: Records) -> Parts:
    """For a set whose annotations say nothing of splits: by its lists, such as val.txt, or else by its folders."""
    files = [os.fsdecode(name) for name in records.names()]
    rows = _rows_by_list(folder, files) or _rows_by_folder(folder, files)
    if not rows:
        return arrange(folder, records, None, None)
    return arrange(folder, *(records.take(rows.get(split, [])) for split in SPLITS))


def _rows_by_list(folder: Path, files: list[str]) -> dict[str, list[int]]:
    places = (folder, folder / "ImageSets", folder / "ImageSets/Main")
    lists = [file for place in places for file in sorted(place.glob("*.txt")) if is_split_name(file.stem)]
    stems = {file.rpartition(".")[0] for file in files}
    lists = [file for file in lists if file.stem not in stems]  # test.txt may hold the labels of test.jpg
    if all(split_of(file.stem) == "train" for file in lists):
        return {}
    index, row_of = ImageIndex(files), {file: row for row, file in enumerate(files)}
    rows: dict[str, list[int]] = {}
    for file in lists:
        lines = read_lines(file)
        found = index.find_all((line for _, line in lines), folder / file.name)
        odd = OddRows(f"lines of {file}")
        for number, line in lines:
            if image := found[line]:
                rows.setdefault(file.stem.lower(), []).append(row_of[image])
            else:
                odd.add(f"{file}, line {number}: {line} is not one of the set's labelled images.")
        odd.settle(len(lines))

    both = rows.pop("trainval", range(len(files)))
    by_split = {str(split_of(name)): list(dict.fromkeys(listed)) for name, listed in rows.items()}
    held_out = {row for listed in by_split.values() for row in listed}
    by_split.setdefault("train", [row for row in both if row not in held_out])
    if unlisted := len(files) - len(held_out.union(by_split["train"])):
        note(f"{unlisted:,} images of {folder} are in none of its lists, and are not used.")
    return by_split


def _rows_by_folder(folder: Path, files: list[str]) -> dict[str, list[int]]:
    folder_split = cache(split_of_folder)
    splits = [folder_split(file.rpartition("/")[0]) for file in files]
    if len(set(splits) - {None}) < 2:  # a lone folder `train` may well hold locomotives
        return {}
    if None in splits:
        note(f"{splits.count(None):,} images of {folder} lie in no split's folder. They are training images.")
    rows: dict[str, list[int]] = {}
    for row, split in enumerate(splits):
        rows.setdefault(split or "train", []).append(row)
    return rows


def _kept_apart(source: Path, parts: dict[str, Records]) -> dict[str, Records]:
    """An image that is listed twice stays in the later split, so that no figure is of images that were learnt."""
    if len(parts) == 1:
        return parts
    paths = {name: _paths(records) for name, records in parts.items()}
    distinct: list[str] = []
    for name in parts:
        # `val: images/train` is a common way to say that there is no validation set.
        if same := next((other for other in distinct if set(paths[other]) == set(paths[name])), None):
            note(f"{source} gives the same images for {same} and {name}, so it has no {name} part of its own.")
        else:
            distinct.append(name)

    kept: dict[str, Records] = {}
    owners: dict[str, str] = {}
    for name in reversed(distinct):
        twice = [f"{path} is listed in {name} and in {owners[path]}." for path in paths[name] if path in owners]
        if twice:
            note(f"Left {len(twice):,} images out of {name}, since a later split has them. {twice[0]}", twice)
        rows = [row for row, path in enumerate(paths[name]) if path not in owners]
        kept[name] = parts[name].take(rows) if twice else parts[name]
        owners |= dict.fromkeys(paths[name], name)
    return {name: kept[name] for name in distinct if kept[name]}


def _paths(records: Records) -> list[str]:
    root = os.path.realpath(records.root)
    return [os.path.normpath(f"{root}/{os.fsdecode(name)}") for name in records.names()]
