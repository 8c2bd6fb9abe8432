"""The labels of ILSVRC's validation images, which all lie in one folder."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from scipy import io

from espalier.errors import UserError
from espalier.io.console import progress
from espalier.io.files import read_lines
from espalier.records import Box, Record, Records
from espalier.vision.image_index import images_below

from ..reading.box_shapes import checked_corners
from .voc_xml import read_xml

KAGGLE_SOLUTION = "LOC_val_solution.csv"
SOLUTION_COLUMNS = ("imageid", "predictionstring")
ANNOTATION_PLACES = ("val", "ILSVRC2012_bbox_val_v3", "ILSVRC2012_bbox_val_v3/val", "ILSVRC/Annotations/CLS-LOC/val")
DEVKIT_PLACES = ("ILSVRC2012_devkit_t12", "ILSVRC2012_devkit_t12/ILSVRC2012_devkit_t12")


def read_validation(folder: Path, images: Path, names: list[str]) -> Records:
    """The labels come from the first of these that is there: Kaggle's table, the official boxes, or the devkit.

    Args:
        folder: ImageNet's top folder.
        images: The folder of the validation images.
        names: Their file names.
    """
    if (folder / KAGGLE_SOLUTION).is_file():
        return read_solution(folder / KAGGLE_SOLUTION, images, names)
    for place in ANNOTATION_PLACES:
        if any((folder / place).glob("ILSVRC2012_val_*.xml")):
            return Records.pack(images, _from_xml_files(folder / place, names))
    for place in DEVKIT_PLACES:
        if (folder / place / "data").is_dir():
            return Records.pack(images, _from_devkit(folder / place / "data", names))
    raise UserError(
        f"The validation images in {images} have no labels. Sort them into a folder for each class. For ImageNet, "
        f"unpack ILSVRC2012_bbox_val_v3.tgz or the devkit in {folder}, or put Kaggle's {KAGGLE_SOLUTION} there."
    )


def _from_xml_files(annotations: Path, names: list[str]) -> Iterator[Record]:
    for name in progress(names, "Reading ImageNet's boxes"):
        file = annotations / f"{Path(name).stem}.xml"
        boxes = read_xml(file, name).boxes if file.is_file() else ()
        if not boxes:
            raise UserError(f"The validation image {name} has no object in {file}. Unpack the boxes again.")
        # The files have VOC's form, but count from 0 where VOC counts from 1.
        moved = tuple(Box(box.label, box.x1 + 1, box.y1 + 1, box.x2 + 1, box.y2 + 1) for box in boxes)
        yield Record(name, moved, (boxes[0].label,))


def _from_devkit(devkit: Path, names: list[str]) -> Iterator[Record]:
    """Line n of the ground truth holds the class number of image n, and `meta.mat` the WordNet id of each number."""
    class_numbers = [line for _, line in read_lines(devkit / "ILSVRC2012_validation_ground_truth.txt")]
    try:
        synsets = io.loadmat(devkit / "meta.mat", simplify_cells=True)["synsets"]
        wordnet_ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        for name in names:
            image_number = int(Path(name).stem.removeprefix("ILSVRC2012_val_"))
            class_number = int(class_numbers[image_number - 1])
            yield Record(name, labels=(wordnet_ids[class_number],))
    except (OSError, ValueError, LookupError, io.matlab.MatReadError) as error:
        raise UserError(f"The devkit in {devkit} does not fit these validation images: {error}.") from error


def read_solution(file: Path, images: Path, names: list[str] | None = None) -> Records:
    """Rows of `image,label x1 y1 x2 y2 label ...`. Coordinates count from 0 and include both ends."""
    files = {Path(name).stem: name for name in names or images_below(images)}
    records: dict[str, Record] = {}
    for number, name, prediction in _solution_rows(file):
        try:
            boxes = _boxes(prediction.split())
        except ValueError as error:
            raise UserError(f"{file}, line {number}: expected 'image,label x1 y1 x2 y2 ...'.") from error
        if name not in files:
            raise UserError(f"{file}, line {number}: there is no image {name} in {images}.")
        record = Record(files[name], boxes, (boxes[0].label,))
        if records.setdefault(name, record) != record:
            raise UserError(f"{file}, line {number}: {name} is listed twice. Put all its boxes on one line.")
    return Records.pack(images, (records[name] for name in sorted(records)))


def _solution_rows(file: Path) -> list[tuple[int, str, str]]:
    """Line number, ImageId and PredictionString. Without a header, those are the first two columns."""
    rows: list[tuple[int, str, str]] = []
    columns = [0, 1]
    for number, line in read_lines(file):
        # A spreadsheet may have saved it with semicolons or tabs, which no name or number here contains.
        with_commas = re.sub("[;\t]", ",", line)
        cells = [cell.strip() for cell in next(csv.reader([with_commas], skipinitialspace=True))]
        titles = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        if set(SOLUTION_COLUMNS) <= set(titles):
            columns = [titles.index(title) for title in SOLUTION_COLUMNS]
            rows.clear()  # anything above the header was a caption
        elif any(cells):
            name, prediction = (cells[column] if column < len(cells) else "" for column in columns)
            rows.append((number, name, prediction))
    if not rows:
        raise UserError(f"{file} lists no images.")
    return rows


def _boxes(words: list[str]) -> tuple[Box, ...]:
    if not words or len(words) % 5:
        raise ValueError("a box has five words")
    boxes = []
    for start in range(0, len(words), 5):
        label, *numbers = words[start : start + 5]
        x1, y1, x2, y2 = checked_corners(*map(float, numbers))
        boxes.append(Box(label, x1, y1, x2 + 1, y2 + 1))
    return tuple(boxes)
