"""A detector's result files: COCO's JSON, or VOC's text file for each class."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from espalier.errors import UserError, some_of
from espalier.io.files import read_json, read_lines, write_text
from espalier.io.findings import OddRows, note
from espalier.loading.result_files import ResultFiles
from espalier.records import Detections
from espalier.vision.images import is_image

from ..reading.box_checks import are_fractions, look_like_corners
from ..reading.locate import entries
from .coco import id_text


def read_results(path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> ResultFiles:
    if not path.exists():
        raise UserError(f"There is no {path}. Name a COCO results file, or a folder of VOC's per-class text files.")
    results = CocoResults(path, classes, category_ids) if path.suffix.lower() == ".json" else VocResults(path, classes)
    if not len(results.images):
        raise UserError(f"{path} holds no detections.")
    if are_fractions(results.found.boxes):
        raise UserError(f"Most boxes in {path} are no larger than a pixel. Write them in pixels, not in fractions.")
    if isinstance(results, CocoResults) and look_like_corners(results.found.boxes):
        note(f"Every bbox in {path} could be corners. It is read as x, y, width, height, as COCO defines it.")
    return results


class CocoResults(ResultFiles):
    """A list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}. Other keys are kept."""

    def __init__(self, path: Path, classes: Sequence[str], category_ids: Mapping[str, str]) -> None:
        self.name = path.name
        listed = read_json(path)
        if not isinstance(listed, list):
            raise UserError(f"{path} should be a list of entries with image_id, category_id, bbox and score.")
        # VOC has no ids. Its results in this format count the classes from 1, in alphabetical order.
        index = {category_ids.get(name, str(number + 1)): number for number, name in enumerate(classes)}
        odd = OddRows(f"entries of {path}")
        self.entries: list[dict[str, Any]] = []
        self.images = []
        rows = []
        for number, entry in enumerate(listed, start=1):
            try:
                image = id_text(entry["image_id"])
                row = (*_box_and_score(entry), _class_index(id_text(entry["category_id"]), index))
            except KeyError as error:
                odd.add(f"{path}, entry {number}: it has no {error}.")
            except TypeError:
                odd.add(f"{path}, entry {number}: expected image_id, category_id, bbox and score.")
            except (ValueError, OverflowError) as error:
                odd.add(f"{path}, entry {number}: {error}.")
            else:
                self.entries.append(entry)
                self.images.append(image)
                rows.append(row)
        odd.settle(len(listed))
        numbers = np.array(rows, float).reshape(-1, 6)
        self.found = Detections(numbers[:, :4], numbers[:, 4], numbers[:, 5].astype(int))

    def write(self, folder: Path, scores: np.ndarray) -> None:
        pairs = zip(self.entries, scores.tolist(), strict=True)
        write_text(
            folder / self.name, json.dumps([entry | {"score": score} for entry, score in pairs if score > -math.inf])
        )

    def destination(self, folder: Path) -> Path:
        return folder / self.name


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


def _class_index(category: str, index: Mapping[str, int]) -> int:
    if category in index:
        return index[category]
    may_be_index = category.isdecimal() and int(category) <= len(index)
    hint = ". The detector may have written the index of each class, from 0, in place of its id" if may_be_index else ""
    raise ValueError(f"the ground truth's category ids do not include {category}{hint}")


class VocResults(ResultFiles):
    """Files named like comp4_det_test_dog.txt or dog.txt, with lines of `image score x1 y1 x2 y2`."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        files = [file for file in (entries(path) if path.is_dir() else [path]) if file.suffix.lower() == ".txt"]
        indices = [_class_of(file, classes) for file in files]
        odd = OddRows(f"lines in {path}")
        self.files = {file.name: self._rows(file, odd) for file in files}
        rows = [row for rows in self.files.values() for row in rows]
        odd.settle(len(odd.causes) + len(rows))
        self._refuse_two_detectors(path, indices)
        if files and (absent := [name for index, name in enumerate(classes) if index not in indices]):
            note(f"{path} has no file for {some_of(absent)}. Those classes count as never detected.")

        ids = {name: _image_id(name) for name in {row[0] for row in rows}}
        self.images = [ids[row[0]] for row in rows]
        numbers = np.array([row[1:] for row in rows], float).reshape(-1, 5)
        counts = [len(rows) for rows in self.files.values()]
        self.found = Detections(numbers[:, 1:] - (1, 1, 0, 0), numbers[:, 0], np.repeat(np.array(indices, int), counts))

    def _refuse_two_detectors(self, path: Path, indices: list[int]) -> None:
        """A class may have a file for each split, but not two for the same images."""
        owners: dict[tuple[int, str], str] = {}
        for index, (name, rows) in zip(indices, self.files.items(), strict=True):
            for image in {row[0] for row in rows}:
                if (other := owners.setdefault((index, image), name)) != name:
                    raise UserError(f"{path}: {other} and {name} are of the same class and images. Keep one of them.")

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
        cause = "it lay outside the image and was clipped"
        if min(x2, y2) >= 1:
            cause += ", or its last two numbers are a width and a height"
        return f"the box {' '.join(row[2:])} ends before it starts: {cause}"
    return None


def _image_id(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    return path.stem if is_image(path.name) else name


def _class_of(file: Path, classes: Sequence[str]) -> int:
    """The longest class name that the file's name ends in: `hot_dog`, not `dog`."""

    def plain(text: str) -> str:
        return "_" + re.sub(r"[\s-]", "_", text.casefold())

    fitting = [index for index, name in enumerate(classes) if plain(file.stem).endswith(plain(name))]
    if not fitting:
        raise UserError(
            f"{file} is named after no class. Expected a file for each class, such as comp4_det_test_{classes[0]}.txt, "
            "and not one for each image."
        )
    return max(fitting, key=lambda index: len(classes[index]))
