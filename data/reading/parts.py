"""The parts of a set: the splits that it brings itself, made to share no image."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError
from espalier.io.files import read_lines
from espalier.io.findings import UnusableRows, note, skippable
from espalier.records import Records
from espalier.vision.image_index import ImageIndex

from .box_checks import check_plausible
from .box_spellings import with_one_spelling
from .split_names import SPLITS, is_split_name, split_of, split_of_folder


class Parts(NamedTuple):
    """A split that the set lacks is None, and is drawn later."""

    train: Records
    val: Records | None = None
    test: Records | None = None

    def apply(self, change: Callable[[Records], Records]) -> Parts:
        """With `change` made to each part that has images."""
        return Parts(change(self.train), self.val and change(self.val), self.test and change(self.test))


def arrange_parts(source: Path, records_by_split: Mapping[str, Records]) -> Parts:
    """Check a set's parts, and give each its role. The first is for training, and the last of several is the test."""
    parts = {split: records_by_split[split] for split in SPLITS if records_by_split.get(split)}
    if not parts:
        raise UserError(f"{source} lists no images.")
    train, val, test = map(parts.get, SPLITS)
    if len(parts) > 1 and test and not _is_labelled(test):
        note(f"The {len(test):,} test images of {source} have no labels, so they are not used.")
        del parts["test"]
    with skippable():
        if train and val and _is_labelled(train) and not _is_labelled(val):
            raise UserError(f"No labels were found for the val part of {source}, whose first image is {val.path(0)}.")

    parts = with_one_spelling(parts, source)
    for split, records in parts.items():
        check_plausible(records, f"the {split} part of {source}" if len(parts) > 1 else str(source))
    if len(parts) > 1:
        parts = _without_overlap(source, parts)

    first_split = next(iter(parts))
    if first_split != "train":
        note(f"{source} has no train part, so its {first_split} part takes that place.")
    first, *held_out = parts.values()
    if len(held_out) == 1:
        return Parts(first, test=held_out[0])
    return Parts(first, *held_out)


def _is_labelled(records: Records) -> bool:
    """With boxes or with tags. A subset shares the values of the whole, so its rows must be looked at."""
    return any((column.ends > column.starts).any() for column in (records.boxes, records.labels))


def _without_overlap(source: Path, parts: dict[str, Records]) -> dict[str, Records]:
    """An image that is listed twice stays in the later split, so that no training image is scored."""
    paths = {split: _real_paths(records) for split, records in parts.items()}
    distinct_splits: list[str] = []
    for split in parts:
        # `val: images/train` is a common way to say that there is no validation set.
        if twin := next((other for other in distinct_splits if set(paths[other]) == set(paths[split])), None):
            note(f"{source} gives the same images for {twin} and {split}, so it has no {split} part of its own.")
        else:
            distinct_splits.append(split)

    kept = dict(parts)
    later_split: dict[str, str] = {}  # by path
    for split in reversed(distinct_splits):
        repeated = [path for path in paths[split] if path in later_split]
        if problems := [f"{path} is listed in {split} and in {later_split[path]}." for path in repeated]:
            note(f"Left {len(problems):,} images out of {split}, since a later split has them. {problems[0]}", problems)
            kept[split] = parts[split].take([row for row, path in enumerate(paths[split]) if path not in later_split])
        later_split |= dict.fromkeys(paths[split], split)
    return {split: kept[split] for split in distinct_splits if kept[split]}


def _real_paths(records: Records) -> list[str]:
    root = os.path.realpath(records.root)
    return [os.path.normpath(f"{root}/{os.fsdecode(name)}") for name in records.names()]


def divide_into_parts(folder: Path, records: Records) -> Parts:
    """For a set whose annotations say nothing of splits: by its lists, such as val.txt, or else by its folders."""
    images = [os.fsdecode(name) for name in records.names()]
    rows_by_split = _rows_by_list(folder, images) or _rows_by_folder(folder, images)
    if not rows_by_split:
        return arrange_parts(folder, {"train": records})
    return arrange_parts(folder, {split: records.take(rows) for split, rows in rows_by_split.items()})


def _rows_by_list(folder: Path, images: list[str]) -> dict[str, list[int]]:
    list_files = _split_lists(folder, images)
    if all(split_of(file.stem) == "train" for file in list_files):
        return {}
    index = ImageIndex(images)
    row_of_image = {image: row for row, image in enumerate(images)}
    rows_by_name: dict[str, list[int]] = {}  # by the name of the list, such as valid or trainval
    for file in list_files:
        for image in _listed_images(file, index, folder):
            rows_by_name.setdefault(file.stem.lower(), []).append(row_of_image[image])

    trainval = rows_by_name.pop("trainval", range(len(images)))
    rows_by_split = {str(split_of(name)): list(dict.fromkeys(rows)) for name, rows in rows_by_name.items()}
    listed = {row for rows in rows_by_split.values() for row in rows}
    rows_by_split.setdefault("train", [row for row in trainval if row not in listed])
    if unlisted_count := len(images) - len(listed.union(rows_by_split["train"])):
        note(f"{unlisted_count:,} images of {folder} are in none of its lists, and are not used.")
    return rows_by_split


def _split_lists(folder: Path, images: list[str]) -> list[Path]:
    image_stems = {image.rpartition(".")[0] for image in images}  # test.txt may hold the labels of test.jpg
    places = (folder, folder / "ImageSets", folder / "ImageSets/Main")
    files = [file for place in places for file in sorted(place.glob("*.txt"))]
    return [file for file in files if is_split_name(file.stem) and file.stem not in image_stems]


def _listed_images(file: Path, index: ImageIndex, folder: Path) -> list[str]:
    lines = read_lines(file)
    if not lines:
        note(f"{file} is empty, so it is passed over.")
    image_of_line = index.find_all((line for _, line in lines), folder / file.name)
    odd_lines = UnusableRows(f"lines of {file}")
    images = []
    for number, line in lines:
        if image := image_of_line[line]:
            images.append(image)
        else:
            odd_lines.add(f"{file}, line {number}: {line} is not one of the set's labelled images.")
    odd_lines.settle(len(lines))
    return images


def _rows_by_folder(folder: Path, images: list[str]) -> dict[str, list[int]]:
    cached_split_of_folder = cache(split_of_folder)
    splits = [cached_split_of_folder(image.rpartition("/")[0]) for image in images]
    if len(set(splits) - {None}) < 2:  # a lone folder `train` may well hold locomotives
        return {}
    if None in splits:
        note(f"{splits.count(None):,} images of {folder} lie in no split's folder. They are training images.")
    rows_by_split: dict[str, list[int]] = {}
    for row, split in enumerate(splits):
        rows_by_split.setdefault(split or "train", []).append(row)
    return rows_by_split
