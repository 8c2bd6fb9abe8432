"""A detector's result files: COCO's JSON, or VOC's text file for each class."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from espalier.errors import OddRows, UserError, some_of
from espalier.files import read_json, read_lines, write_text
from espalier.pictures import is_picture
from espalier.records import Detections
from espalier.result_files import ResultFiles

from .coco import id_text


def read_results(path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> ResultFiles:
    if not path.exists():
        raise UserError(f"There is no {path}. Name a COCO results file, or a folder of VOC's per-class text files.")
    results = CocoResults(path, classes, category_ids) if path.suffix.lower() == ".json" else VocResults(path, classes)
    if not len(results.pictures):
        raise UserError(f"{path} holds no detections.")
    return results


class CocoResults(ResultFiles):
    """A list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}. Other keys are kept."""

    def __init__(self, path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> None:
        self.name, self.entries = path.name, read_json(path)
        # VOC has no ids. Its results in this format count the classes from 1, in alphabetical order.
        index = {category_ids.get(name, str(number + 1)): number for number, name in enumerate(classes)}
        try:
            categories = [id_text(entry["category_id"]) for entry in self.entries]
            self.pictures = [id_text(entry["image_id"]) for entry in self.entries]
            numbers = np.array([(*entry["bbox"], entry["score"]) for entry in self.entries], float)
            numbers = numbers.reshape(len(categories), 5)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} should be a list of entries with image_id, category_id, bbox and score."
            ) from error
        if unknown := sorted(set(categories) - index.keys()):
            raise UserError(f"{path} has category ids that the ground truth lacks: {some_of(unknown)}.")
        if (is_bad := ~np.isfinite(numbers).all(1) | (numbers[:, 2:4] < 0).any(1)).any():
            raise UserError(f"{path}, entry {is_bad.argmax() + 1}: expected a score and bbox = x, y, width, height.")
        boxes = np.hstack([numbers[:, :2], numbers[:, :2] + numbers[:, 2:4]])
        self.found = Detections(boxes, numbers[:, 4], np.array([index[category] for category in categories], int))

    def write(self, folder: Path, scores: np.ndarray) -> None:
        pairs = zip(self.entries, scores.tolist(), strict=True)
        write_text(
            folder / self.name, json.dumps([entry | {"score": score} for entry, score in pairs if score > -math.inf])
        )

    def destination(self, folder: Path) -> Path:
        return folder / self.name


class VocResults(ResultFiles):
    """Files named like comp4_det_test_dog.txt or dog.txt, with lines of `picture score x1 y1 x2 y2`."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        listed = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [file for file in listed if file.suffix.lower() == ".txt" and file.name[0] != "."]
        odd = OddRows(f"lines in {path}")
        self.files = {file.name: self._rows(file, odd) for file in files}
        odd.settle(len(odd.causes) + sum(map(len, self.files.values())))
        indices = [_class_of(path / name if path.is_dir() else path, classes) for name in self.files]
        rows = [row for rows in self.files.values() for row in rows]
        self.pictures = [Path(row[0]).stem if is_picture(row[0]) else row[0] for row in rows]
        numbers = np.array([row[1:] for row in rows], float).reshape(-1, 5)
        counts = [len(rows) for rows in self.files.values()]
        self.found = Detections(numbers[:, 1:] - (1, 1, 0, 0), numbers[:, 0], np.repeat(np.array(indices, int), counts))

    @staticmethod
    def _rows(file: Path, odd: OddRows) -> list[list[str]]:
        rows = []
        for number, line in read_lines(file):
            separator = next((mark for mark in ";," if line.count(mark) == 5), None)
            row = [cell.strip() for cell in line.rsplit(separator, 5)]  # from the end: a name may hold spaces
            if cause := _fault_of_line(row):
                odd.add(f"{file}, line {number}: {cause}.")
            else:
                rows.append(row)
        return rows

    def write(self, folder: Path, scores: np.ndarray) -> None:
        remaining = iter(scores.tolist())
        for name, rows in self.files.items():
            pairs = zip(rows, remaining, strict=False)
            lines = [f"{row[0]} {score:.10g} {' '.join(row[2:])}\n" for row, score in pairs if score > -math.inf]
            write_text(self.destination(folder) / name, "".join(lines))

    def destination(self, folder: Path) -> Path:
        return folder / "results"


def _fault_of_line(row: list[str]) -> str | None:
    try:
        score, x1, y1, x2, y2 = map(float, row[1:])
    except ValueError:
        return "expected 'image score x1 y1 x2 y2'"
    if not math.isfinite(score + x1 + y1 + x2 + y2):
        return "a number is not finite"
    if min(x2 - x1, y2 - y1) < -1:
        return f"the box {' '.join(row[2:])} ends before it starts, as when one outside the image is clipped"
    return None


def _class_of(file: Path, classes: Sequence[str]) -> int:
    """The longest class name that the file's name ends in: `hot_dog`, not `dog`."""

    def plain(text: str) -> str:
        return "_" + re.sub(r"[\s-]", "_", text.casefold())

    fitting = [index for index, name in enumerate(classes) if plain(file.stem).endswith(plain(name))]
    if not fitting:
        raise UserError(f"{file} is named after no class. Expected names like comp4_det_test_{classes[0]}.txt.")
    return max(fitting, key=lambda index: len(classes[index]))
