"""A detector's result files: COCO's JSON, or VOC's text file for each class."""

import copy
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np

from espalier.errors import UserError, some_of
from espalier.io.files import read_json, read_lines, write_text
from espalier.io.findings import UnusableRows, note
from espalier.loading.result_files import ResultFiles, image_key
from espalier.records import Detections
from espalier.vision.images import is_image

from ..reading.box_checks import look_like_corners, look_like_fractions
from ..reading.locate import entries
from ..reading.object_log import cause_of
from .coco import id_text, read_ids
from .result_writers import voc_file_name

BOX_DECIMALS = 2
FIRST_PIXEL = (1, 1, 0, 0)  # VOC counts pixels from 1


def read_results(path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> ResultFiles:
    """Read a COCO results file, or one or a folder of VOC's files. `category_ids` are the ground truth's, by class."""
    if not path.exists():
        raise UserError(f"There is no {path}. Name a COCO results file, or a folder of VOC's per-class text files.")
    results = CocoResults(path, classes, category_ids) if path.suffix.lower() == ".json" else VocResults(path, classes)
    if not len(results.images):
        raise UserError(f"{path} holds no detections.")
    if look_like_fractions(results.found.boxes):
        raise UserError(f"Most boxes in {path} are no larger than a pixel. Write them in pixels, not in fractions.")
    if isinstance(results, CocoResults) and look_like_corners(results.found.boxes):
        note(f"Every bbox in {path} could be corners. It is read as x, y, width, height, as COCO defines it.")
    return results


class CocoResults(ResultFiles):
    """A list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}. Other keys are kept."""

    def __init__(self, path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> None:
        self.file_name = path.name
        content = read_json(path)
        if not isinstance(content, list):
            raise UserError(f"{path} should be a list of entries with image_id, category_id, bbox and score.")
        # VOC has no ids. Its results in this format count the classes from 1, in alphabetical order.
        class_of_id = {category_ids.get(name, str(index + 1)): index for index, name in enumerate(classes)}
        self.category_ids = list(class_of_id)

        odd_entries = UnusableRows(f"entries of {path}")
        self.entries: list[dict[str, Any]] = []
        self.images = []
        rows = []  # x1, y1, x2, y2, score, class
        for number, entry in enumerate(content, start=1):
            try:
                image = id_text(entry["image_id"])
                row = (*_box_and_score(entry), _class_index(id_text(entry["category_id"]), class_of_id))
            except TypeError:
                odd_entries.add(f"{path}, entry {number}: expected image_id, category_id, bbox and score.")
            except (KeyError, ValueError, OverflowError) as error:
                odd_entries.add(f"{path}, entry {number}: {cause_of(error)}.")
            else:
                self.entries.append(entry)
                self.images.append(image)
                rows.append(row)
        odd_entries.settle(len(content))
        table = np.array(rows, float).reshape(-1, 6)
        self.found = Detections(boxes=table[:, :4], scores=table[:, 4], classes=table[:, 5].astype(int))

    def destination(self, folder: Path) -> Path:
        return folder / self.file_name

    def write(self, folder: Path, scores: np.ndarray, boxes: np.ndarray | None = None) -> None:
        rescored = []
        for row in np.flatnonzero(scores > -np.inf).tolist():
            entry = self.entries[row] | {"score": scores[row].item()}
            if boxes is not None:
                x1, y1, x2, y2 = boxes[row].tolist()
                entry["bbox"] = [round(value, BOX_DECIMALS) for value in (x1, y1, x2 - x1, y2 - y1)]
            rescored.append(entry)
        write_text(self.destination(folder), json.dumps(rescored))

    def holding(self, images: Sequence[str], found: Detections) -> Self:
        def spelt_like(key: str, text: str) -> int | str:
            is_number = text.isdecimal() and not isinstance(self.entries[0][key], str)
            return int(text) if is_number else text

        other = copy.copy(self)
        other.found = found
        other.images = list(images)
        category_ids = [spelt_like("category_id", text) for text in self.category_ids]
        other.entries = [
            {"image_id": spelt_like("image_id", image), "category_id": category_ids[index]}
            for image, index in zip(images, found.classes.tolist(), strict=True)
        ]
        return other

    def file_names(self, annotations: Path) -> dict[str, str]:
        ids_by_file, _ = read_ids(annotations)
        return {image_key(id_text(image)): file for file, image in ids_by_file.items()}


def _box_and_score(entry: dict[str, Any]) -> tuple[float, ...]:
    bbox = entry["bbox"]
    if len(bbox) != 4:
        raise ValueError(f"the bbox {bbox} is not x, y, width, height")
    x, y, width, height = map(float, bbox)
    score = float(entry["score"])
    if not math.isfinite(x + y + width + height + score):
        raise ValueError("a number is not finite")
    if width < 0 or height < 0:
        raise ValueError(f"the bbox {bbox} has a negative width or height, as when a box outside the image is clipped")
    return x, y, x + width, y + height, score


def _class_index(category_id: str, class_of_id: Mapping[str, int]) -> int:
    if category_id in class_of_id:
        return class_of_id[category_id]
    cause = f"the ground truth's category ids do not include {category_id}"
    if category_id.isdecimal() and int(category_id) <= len(class_of_id):
        cause += ". The detector may have written the index of each class, from 0, in place of its id"
    raise ValueError(cause)


class _VocFile(NamedTuple):
    name: str
    class_index: int
    rows: list[list[str]]  # image, score, x1, y1, x2, y2, as the file has them


class VocResults(ResultFiles):
    """Files named like comp4_det_test_dog.txt or dog.txt, with lines of `image score x1 y1 x2 y2`."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        self.classes = classes
        candidates = entries(path) if path.is_dir() else [path]
        class_of_file = {file: _class_of(file, classes) for file in candidates if file.suffix.lower() == ".txt"}
        odd_lines = UnusableRows(f"lines in {path}")
        self.files = [_VocFile(file.name, index, _voc_rows(file, odd_lines)) for file, index in class_of_file.items()]
        rows = [row for file in self.files for row in file.rows]
        odd_lines.settle(len(odd_lines.causes) + len(rows))
        self._refuse_two_detectors(path)
        covered = set(class_of_file.values())
        if covered and (absent := [name for index, name in enumerate(classes) if index not in covered]):
            note(f"{path} has no file for {some_of(absent)}. Those classes count as never detected.")

        image_ids = {name: _image_id(name) for name in {row[0] for row in rows}}
        self.images = [image_ids[row[0]] for row in rows]
        table = np.array([row[1:] for row in rows], float).reshape(-1, 5)
        file_classes = np.array([file.class_index for file in self.files], int)
        self.found = Detections(
            boxes=table[:, 1:] - FIRST_PIXEL,
            scores=table[:, 0],
            classes=np.repeat(file_classes, [len(file.rows) for file in self.files]),
        )

    def _refuse_two_detectors(self, path: Path) -> None:
        """A class may have a file for each split, but not two for the same images."""
        first_files: dict[tuple[int, str], str] = {}  # by class and image
        for file in self.files:
            for image in {row[0] for row in file.rows}:
                first = first_files.setdefault((file.class_index, image), file.name)
                if first != file.name:
                    raise UserError(
                        f"{path}: {first} and {file.name} are of the same class and images. Keep one of them."
                    )

    def destination(self, folder: Path) -> Path:
        return folder / "results"

    def write(self, folder: Path, scores: np.ndarray, boxes: np.ndarray | None = None) -> None:
        start = 0
        for file in self.files:
            lines = []
            for row, cells in enumerate(file.rows, start):
                if scores[row] > -np.inf:
                    corners = cells[2:] if boxes is None else (boxes[row] + FIRST_PIXEL).round(BOX_DECIMALS).tolist()
                    lines.append(f"{cells[0]} {scores[row]:.10g} {' '.join(map(str, corners))}\n")
            write_text(self.destination(folder) / file.name, "".join(lines))
            start += len(file.rows)

    def holding(self, images: Sequence[str], found: Detections) -> Self:
        names = {file.class_index: file.name for file in self.files}
        rows = defaultdict(list)
        for image, index in zip(images, found.classes.tolist(), strict=True):
            rows[index].append([image])

        other = copy.copy(self)
        other.found = found
        other.images = list(images)
        other.files = [
            _VocFile(names.get(index, voc_file_name(name)), index, rows[index])
            for index, name in enumerate(self.classes)
        ]
        return other

    def file_names(self, annotations: Path) -> dict[str, str]:
        raise UserError("annotations would have no effect: VOC's result files call each image by its name.")


def _voc_rows(file: Path, odd_lines: UnusableRows) -> list[list[str]]:
    rows = []
    for number, line in read_lines(file):
        separator = next((mark for mark in ";," if line.count(mark) == 5), None)  # None: any spaces
        row = [cell.strip() for cell in line.rsplit(separator, 5)]  # from the end: a name may hold spaces
        if problem := _problem_of_row(row):
            odd_lines.add(f"{file}, line {number}: {problem}.")
        else:
            rows.append(row)
    return rows


def _problem_of_row(row: list[str]) -> str | None:
    try:
        score, x1, y1, x2, y2 = map(float, row[1:])
    except ValueError:
        return "expected 'image score x1 y1 x2 y2'"
    if not math.isfinite(score + x1 + y1 + x2 + y2):
        return "a number is not finite"
    if min(x2 - x1, y2 - y1) < -1:
        cause = "it lay outside the image and was clipped"
        if min(x2, y2) >= 1:
            cause += ", or its last two numbers are a width and a height"
        return f"the box {' '.join(row[2:])} ends before it starts: {cause}"
    return None


def _image_id(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    return path.stem if is_image(path.name) else name


def _class_of(file: Path, classes: Sequence[str]) -> int:
    """The index of the longest class name that the file's name ends in: `hot_dog`, not `dog`."""

    def normalised(text: str) -> str:
        return "_" + re.sub(r"[\s-]", "_", text.casefold())

    matches = [index for index, name in enumerate(classes) if normalised(file.stem).endswith(normalised(name))]
    if not matches:
        raise UserError(
            f"{file} is named after no class. Expected a file for each class, such as comp4_det_test_{classes[0]}.txt, "
            "and not one for each image."
        )
    return max(matches, key=lambda index: len(classes[index]))
