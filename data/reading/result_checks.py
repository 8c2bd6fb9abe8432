"""Catching results that are well formed, but do not belong to their ground truth as they were read."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from espalier.errors import UserError
from espalier.records import Candidates, Detections, Records
from espalier.vision.boxes import iou_matrix

from .box_checks import FEWEST_FOR_A_PATTERN

SAMPLED_IMAGES = 300
SPARE_DETECTIONS = 5  # of an image's best, so many more than it has objects are looked at
LEAST_RECALL = 0.1  # a detector of any use finds more; results for other images find a few percent
MOST_CONFUSED = 0.2  # of the objects that are found


def _sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


# What the boxes would be if their file followed another convention.
_OTHER_READINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "corners, where x, y, width, height are expected": lambda boxes: np.hstack([boxes[:, :2], _sides(boxes)]),
    "x, y, width, height, where corners are expected": lambda boxes: boxes + np.pad(boxes[:, :2], ((0, 0), (2, 0))),
    "given by their centres, where x, y is the top left corner": lambda boxes: boxes - np.tile(_sides(boxes) / 2, 2),
    "given with y before x": lambda boxes: boxes[:, [1, 0, 3, 2]],
}


def check_against_truth(
    path: Path, truth: Records, found: Candidates, classes: Sequence[str], category_ids: Mapping[str, str]
) -> None:
    """By how the best detections of some images lie on their objects."""
    images = _sample(truth, found, classes)

    def matches(reading: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """For each object: its class, and that of the best detection on it or -1."""
        pairs = [np.zeros((0, 2), int)]
        for objects, best in images:
            is_on = iou_matrix(objects.boxes, reading(best.boxes)) >= 0.5
            pairs.append(np.stack([objects.classes, np.where(is_on.any(1), best.classes[is_on.argmax(1)], -1)], 1))
        return np.concatenate(pairs)

    pairs = matches()
    if len(pairs) < FEWEST_FOR_A_PATTERN:
        return
    covered = (pairs[:, 1] >= 0).mean()
    for convention, reading in _OTHER_READINGS.items():
        if (matches(reading)[:, 1] >= 0).mean() > 1.5 * covered + LEAST_RECALL:
            raise UserError(f"The boxes in {path} seem to be {convention}: read so, they fit the objects far better.")
    _check_classes(path, pairs[pairs[:, 1] >= 0], classes, category_ids)

    is_sought = np.isin(pairs[:, 0], found.classes)  # results may cover only some classes
    is_found = pairs[is_sought, 0] == pairs[is_sought, 1]
    if len(is_found) >= FEWEST_FOR_A_PATTERN and is_found.mean() < LEAST_RECALL:
        raise UserError(
            f"The best detections in {path} find only {is_found.sum():,} of {len(is_found):,} objects. Its image ids "
            "seem to be those of another annotation file, or its boxes are in pixels of resized images."
        )


def _sample(truth: Records, found: Candidates, classes: Sequence[str]) -> list[tuple[Detections, Detections]]:
    """The objects and the best detections of some images that have both."""
    rows = np.flatnonzero((np.diff(found.starts) > 0) & (truth.boxes.ends > truth.boxes.starts))
    index = {name: number for number, name in enumerate(classes)}
    images = []
    for row in rows[:: len(rows) // SAMPLED_IMAGES + 1].tolist():
        boxes = truth[row].boxes[:SAMPLED_IMAGES]
        labels = np.array([index[box.label] for box in boxes])
        objects = Detections(np.array([box[1:5] for box in boxes]), np.ones(len(boxes)), labels)
        best = Detections(*(column[: len(truth.boxes[row]) + SPARE_DETECTIONS] for column in found.of(row)))
        images.append((objects, best))
    return images


def _check_classes(path: Path, pairs: np.ndarray, classes: Sequence[str], category_ids: Mapping[str, str]) -> None:
    """A detector confuses classes now and then. Under the wrong ids, one class stands for another throughout."""
    kinds, counts = np.unique(pairs, axis=0, return_counts=True)
    true, said = kinds.T
    totals = np.maximum(np.bincount(pairs[:, 0])[true], np.bincount(pairs[:, 1])[said])
    is_swap = (true != said) & (counts >= 0.7 * totals)
    swapped = counts[is_swap].sum()
    if swapped < FEWEST_FOR_A_PATTERN or swapped < MOST_CONFUSED * len(pairs):
        return
    actual, claimed = (classes[index] for index in kinds[np.where(is_swap, counts, 0).argmax()])
    cause = "The detector seems to number its classes differently, such as by their index from 0."
    cure = f" In this ground truth, the category id of {actual} is {category_ids[actual]}." if category_ids else ""
    raise UserError(f"In {path}, the detections of {claimed} lie on objects of the class {actual}. {cause}{cure}")
