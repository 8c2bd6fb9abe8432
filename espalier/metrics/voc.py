"""Average precision as the PASCAL VOC devkit computes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Detections, Records

MIN_IOU = 0.5


class PrecisionRecall(NamedTuple):
    """One point for each detection of a class, from the highest score down."""

    precision: np.ndarray
    recall: np.ndarray

    def _envelope(self) -> np.ndarray:
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def area(self) -> float:
        """The rule of VOC 2010 and later."""
        return float(np.diff(self.recall, prepend=0) @ self._envelope())


def voc_curves(truth: Records, found: Sequence[Detections], classes: Sequence[str]) -> dict[str, PrecisionRecall]:
    """A curve for each of `classes` that has an object. `found` has one entry a record."""
    index_of = {name: index for index, name in enumerate(classes)}
    table = truth.box_table()
    object_classes = np.array([index_of.get(name, -1) for name in truth.classes], np.int64)[table.classes]
    first_object = np.searchsorted(table.pictures, np.arange(len(truth) + 1))

    # Each detection takes the object of its class that it overlaps most, whether or not another has taken it.
    taken = []
    for detections, start, end in zip(found, first_object[:-1], first_object[1:], strict=True):
        overlaps = _iou(detections.boxes, table.corners[start:end])
        overlaps *= detections.classes[:, None] == object_classes[start:end]
        best = start + overlaps.argmax(1) if end > start else 0
        taken.append(np.where(overlaps.max(1, initial=0) >= MIN_IOU, best, -1))

    order = np.argsort(-np.concatenate([detections.scores for detections in found]), kind="stable")
    objects = np.concatenate(taken)[order]
    found_classes = np.concatenate([detections.classes for detections in found])[order]
    is_hit = np.zeros(len(objects), bool)
    is_hit[np.unique(objects, return_index=True)[1]] = True  # only an object's first detection
    is_hit &= objects >= 0
    counts = ~np.append(table.ignore, False)[objects]

    curves = {}
    for name, index in index_of.items():
        if wanted := np.count_nonzero((object_classes == index) & ~table.ignore):
            hits = is_hit[counts & (found_classes == index)].cumsum()
            curves[name] = PrecisionRecall(hits / np.arange(1, len(hits) + 1), hits / wanted)
    return curves


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    common = sides.clip(0).prod(2)
    union = (first[:, 2:] - first[:, :2]).prod(1)[:, None] + (second[:, 2:] - second[:, :2]).prod(1) - common
    return common / np.maximum(union, 1e-12)
