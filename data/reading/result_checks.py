"""Catching results that are well formed, but do not belong to their ground truth as they were read."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espalier.errors import UserError
from espalier.records import Candidates, Detections, Records
from espalier.vision.boxes import iou_matrix

from .box_checks import MIN_BOXES_FOR_A_PATTERN

SAMPLED_IMAGES = 300
SAMPLED_OBJECTS = 300  # of an image
SPARE_DETECTIONS = 5  # an image's best detections are looked at: this many more than it has objects
MATCH_IOU = 0.5
MIN_RECALL = 0.1  # a detector of any use finds more; results for other images find a few percent
SWAP_SHARE = 0.7  # of two classes. If one is given for the other this often, their ids are taken to be swapped
MAX_SWAPPED_SHARE = 0.2  # of the objects that are found
MISSED = -1  # in place of a class


def _sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


# Each of these gives the boxes (N, 4) that a file would mean if it followed another convention than it was read in.
type Convention = Callable[[np.ndarray], np.ndarray]


def _as_corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], _sides(boxes)])


def _as_sizes(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] + boxes[:, :2]])


def _as_centred(boxes: np.ndarray) -> np.ndarray:
    return boxes - np.tile(_sides(boxes) / 2, 2)


def _as_transposed(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, [1, 0, 3, 2]]


_OTHER_CONVENTIONS: dict[str, Convention] = {
    "corners, where x, y, width, height are expected": _as_corners,
    "x, y, width, height, where corners are expected": _as_sizes,
    "given by their centres, where x, y is the top left corner": _as_centred,
    "given with y before x": _as_transposed,
}


class _SampledImage(NamedTuple):
    object_boxes: np.ndarray  # (objects, 4)
    object_classes: np.ndarray  # (objects,)
    detections: Detections  # from the highest score down

    def detected_classes(self, convention: Convention) -> np.ndarray:
        """(objects,): the class of the best detection on each object, or `MISSED`."""
        is_match = iou_matrix(self.object_boxes, convention(self.detections.boxes)) >= MATCH_IOU
        return np.where(is_match.any(axis=1), self.detections.classes[is_match.argmax(axis=1)], MISSED)


def check_against_truth(
    path: Path, truth: Records, detections: Candidates, classes: Sequence[str], category_ids: Mapping[str, str]
) -> None:
    """Refuse the results in `path` if the best detections of some images do not lie on their objects."""
    images = _sample(truth, detections, classes)
    if sum(len(image.object_classes) for image in images) < MIN_BOXES_FOR_A_PATTERN:
        return

    def detected_classes(convention: Convention = np.asarray) -> np.ndarray:
        return np.concatenate([image.detected_classes(convention) for image in images])

    actual = np.concatenate([image.object_classes for image in images])
    detected = detected_classes()
    is_covered = detected != MISSED
    for description, convention in _OTHER_CONVENTIONS.items():
        if (detected_classes(convention) != MISSED).mean() > 1.5 * is_covered.mean() + MIN_RECALL:
            raise UserError(f"The boxes in {path} seem to be {description}: read so, they fit the objects far better.")
    _check_classes(path, actual[is_covered], detected[is_covered], classes, category_ids)

    is_sought = np.isin(actual, detections.classes)  # results may cover only some classes
    is_found = (actual == detected)[is_sought]
    if len(is_found) >= MIN_BOXES_FOR_A_PATTERN and is_found.mean() < MIN_RECALL:
        raise UserError(
            f"The best detections in {path} find only {is_found.sum():,} of {len(is_found):,} objects. Its image ids "
            "seem to be those of another annotation file, or its boxes are in pixels of resized images."
        )


def _sample(truth: Records, detections: Candidates, classes: Sequence[str]) -> list[_SampledImage]:
    """Some images that have both objects and detections, evenly spread."""
    has_detections = np.diff(detections.starts) > 0
    has_objects = truth.boxes.ends > truth.boxes.starts
    rows = np.flatnonzero(has_detections & has_objects)
    stride = len(rows) // SAMPLED_IMAGES + 1
    class_index = {name: index for index, name in enumerate(classes)}
    images = []
    for row in rows[::stride].tolist():
        objects = truth[row].boxes[:SAMPLED_OBJECTS]
        object_boxes = np.array([(box.x1, box.y1, box.x2, box.y2) for box in objects])
        object_classes = np.array([class_index[box.label] for box in objects])
        detection_count = len(truth.boxes[row]) + SPARE_DETECTIONS
        best = Detections(*(column[:detection_count] for column in detections.of(row)))
        images.append(_SampledImage(object_boxes, object_classes, best))
    return images


def _check_classes(
    path: Path, actual: np.ndarray, detected: np.ndarray, classes: Sequence[str], category_ids: Mapping[str, str]
) -> None:
    """A detector confuses classes now and then. Under the wrong ids, one class stands for another throughout."""
    pairs, pair_counts = np.unique(np.column_stack([actual, detected]), axis=0, return_counts=True)
    actual_of_pair, detected_of_pair = pairs.T
    class_counts = np.maximum(np.bincount(actual)[actual_of_pair], np.bincount(detected)[detected_of_pair])
    is_swap = (actual_of_pair != detected_of_pair) & (pair_counts >= SWAP_SHARE * class_counts)
    swap_counts = np.where(is_swap, pair_counts, 0)
    if swap_counts.sum() < max(MIN_BOXES_FOR_A_PATTERN, MAX_SWAPPED_SHARE * len(actual)):
        return
    actual_name, detected_name = (classes[index] for index in pairs[swap_counts.argmax()])
    message = (
        f"In {path}, the detections of {detected_name} lie on objects of the class {actual_name}. "
        "The detector seems to number its classes differently, such as by their index from 0."
    )
    if category_ids:
        message += f" In this ground truth, the category id of {actual_name} is {category_ids[actual_name]}."
    raise UserError(message)
