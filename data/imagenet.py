"""Pictures with one label each: a folder a class, or Kaggle's layout of ImageNet."""

import csv
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from espalier.cache import file_stamp
from espalier.console import progress
from espalier.errors import UserError
from espalier.files import read_lines
from espalier.indexing import indexed
from espalier.picture_index import pictures_below
from espalier.pictures import is_picture
from espalier.records import Box, Record, Records

KAGGLE_PICTURES = Path("ILSVRC/Data/CLS-LOC")
KAGGLE_SOLUTION = "LOC_val_solution.csv"
SOLUTION_COLUMNS = ("imageid", "predictionstring")


def is_imagenet(folder: Path) -> bool:
    return (folder / KAGGLE_PICTURES).is_dir() or folder.name.lower().startswith(("imagenet", "ilsvrc"))


def has_class_folders(folder: Path) -> bool:
    """A folder of several data sets has pictures further down, and must not pass for classes."""
    places = _folders(folder / "train" if (folder / "train").is_dir() else folder)
    return len(places) > 1 and all(any(map(is_picture, os.listdir(place))) for place in places)


def read_imagenet_folder(folder: Path) -> tuple[Records, Records | None, Records | None]:
    """The training set, and `val` and `test` if their labels are there."""
    pictures = folder / KAGGLE_PICTURES if (folder / KAGGLE_PICTURES).is_dir() else folder
    splits = {path.name.lower(): path for path in _folders(pictures)}
    # ImageNet has a class "train" too, but only a split has folders inside.
    if "train" not in splits or not _folders(splits["train"]):
        return read_class_folders(pictures), None, None
    train, val = (
        read_class_folders(splits["train"]),
        splits.get("val") or splits.get("valid") or splits.get("validation"),
    )
    if val and (folder / KAGGLE_SOLUTION).is_file():
        return train, read_solution(folder / KAGGLE_SOLUTION, val), None
    held_out = (read_class_folders(split) if split and _folders(split) else None for split in (val, splits.get("test")))
    return train, next(held_out), next(held_out)


def read_class_folders(folder: Path) -> Records:
    def records() -> Iterator[Record]:
        for class_folder in progress(_folders(folder), f"Listing {folder}", unit="class"):
            labels = (class_folder.name,)
            for file in pictures_below(class_folder):
                yield Record(f"{class_folder.name}/{file}", (), labels)

    # A folder's stamp changes when a file enters or leaves it. One with folders inside has more than two links.
    classes = _folders(folder)
    if all(place.stat().st_nlink == 2 for place in classes):
        stamps = [[place.name, file_stamp(place)] for place in classes]
        packed = indexed(folder, stamps, lambda: (Records.pack(folder, records()), None))[0]
    else:
        packed = Records.pack(folder, records())
    if not len(packed):
        raise UserError(f"{folder} holds no pictures in class folders, such as {folder / 'n02084071' / 'a.jpg'}.")
    return packed


def read_solution(file: Path, pictures: Path) -> Records:
    """Rows of `picture,label x1 y1 x2 y2 label ...`. Coordinates count from 0 and include both ends."""
    files = {Path(name).stem: name for name in pictures_below(pictures)}
    records: dict[str, Record] = {}
    for number, name, prediction in _solution_rows(file):
        try:
            boxes = _boxes(prediction.split())
        except ValueError as error:
            raise UserError(f"{file}, line {number}: expected 'picture,label x1 y1 x2 y2 ...'.") from error
        if name not in files:
            raise UserError(f"{file}, line {number}: there is no picture {name} in {pictures}.")
        record = Record(files[name], boxes, (boxes[0].label,))
        if records.setdefault(name, record) != record:
            raise UserError(f"{file}, line {number}: {name} is listed twice. Put all its boxes on one line.")
    return Records.pack(pictures, (records[name] for name in sorted(records)))


def _solution_rows(file: Path) -> list[tuple[int, str, str]]:
    """Line number, ImageId and PredictionString. Without a header, those are the first two columns."""
    rows: list[tuple[int, str, str]] = []
    columns = [0, 1]
    for number, line in read_lines(file):
        # A spreadsheet may have saved it with semicolons or tabs, which no name or number here contains.
        cells = [cell.strip() for cell in next(csv.reader([re.sub("[;\t]", ",", line)], skipinitialspace=True))]
        titles = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        if set(SOLUTION_COLUMNS) <= set(titles):
            rows, columns = [], [titles.index(title) for title in SOLUTION_COLUMNS]  # anything above was a title
        elif any(cells):
            name, prediction = (cells[column] if column < len(cells) else "" for column in columns)
            rows.append((number, name, prediction))
    if not rows:
        raise UserError(f"{file} lists no pictures.")
    return rows


def _boxes(words: list[str]) -> tuple[Box, ...]:
    if not words or len(words) % 5:
        raise ValueError
    boxes = []
    for start in range(0, len(words), 5):
        x1, y1, x2, y2 = map(float, words[start + 1 : start + 5])
        if not (0 <= x2 - x1 < math.inf and 0 <= y2 - y1 < math.inf):
            raise ValueError
        boxes.append(Box(words[start], x1, y1, x2 + 1, y2 + 1))
    return tuple(boxes)


def _folders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__")))
