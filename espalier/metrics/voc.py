"""Average precision as the PASCAL VOC devkit computes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Candidates, Records
from espalier.vision.boxes import iou_matrix

MIN_IOU = 0.5
NOTHING, IGNORED = -1, -2  # in place of an object


class PrecisionRecall(NamedTuple):
    """One point for each detection of a class, from the highest score down."""

    precision: np.ndarray
    recall: np.ndarray

    def at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each of these recalls or beyond."""
        envelope = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        return envelope[np.searchsorted(self.recall, recalls)]

    def area(self) -> float:
        """The rule of VOC 2010 and later."""
        return float(np.diff(self.recall, prepend=0) @ self.at(self.recall))

    def eleven_points(self) -> float:
        """The rule of VOC 2007."""
        return float(self.at(np.arange(0, 1.1, 0.1)).mean())


class Matches(NamedTuple):
    """The object that each candidate would claim. That does not depend on scores, so rescoring need not redo it."""

    objects: np.ndarray  # (M,) an index, NOTHING or IGNORED
    classes: np.ndarray  # (M,)
    object_counts: np.ndarray  # of each class

    def where(self, kept: np.ndarray) -> Matches:
        return Matches(self.objects[kept], self.classes[kept], self.object_counts)

    def hits(self) -> np.ndarray:
        """Which candidates, in their present order, are the first to claim an object."""
        is_first = np.zeros(len(self.objects), bool)
        is_first[np.unique(self.objects, return_index=True)[1]] = True
        return is_first & (self.objects >= 0)

    def curves(self, scores: np.ndarray) -> dict[int, PrecisionRecall]:
        """For each class that has an object. A score of -inf drops its candidate."""
        counted = np.flatnonzero((scores > -np.inf) & (self.objects != IGNORED))
        ranked = self.where(counted[np.lexsort((-scores[counted], self.classes[counted]))])
        by_class = np.split(ranked.hits(), np.searchsorted(ranked.classes, np.arange(1, len(self.object_counts))))
        return {
            index: PrecisionRecall(hits.cumsum() / np.arange(1, len(hits) + 1), hits.cumsum() / count)
            for index, (hits, count) in enumerate(zip(by_class, self.object_counts, strict=True))
            if count
        }

    def mean_area(self, scores: np.ndarray) -> float:
        return float(np.mean([curve.area() for curve in self.curves(scores).values()]))


def match(truth: Records, found: Candidates, classes: Sequence[str]) -> Matches:
    """A candidate takes the object of its class that it overlaps most, whether or not another has taken it."""
    index_of = {name: index for index, name in enumerate(classes)}
    table = truth.box_table()
    object_classes = np.array([index_of.get(name, -1) for name in truth.classes], np.int64)[table.classes]
    first_object = np.searchsorted(table.images, np.arange(len(truth) + 1))

    objects = np.full(len(found.scores), NOTHING)
    for image in np.flatnonzero(np.diff(first_object)).tolist():
        own, detections = slice(first_object[image], first_object[image + 1]), found.of(image)
        overlaps = iou_matrix(detections.boxes, table.corners[own])
        overlaps *= detections.classes[:, None] == object_classes[own]
        best = own.start + overlaps.argmax(1)
        claimed = np.where(overlaps.max(1) < MIN_IOU, NOTHING, np.where(table.ignore[best], IGNORED, best))
        objects[found.starts[image] : found.starts[image + 1]] = claimed
    counts = np.bincount(object_classes[(object_classes >= 0) & ~table.ignore], minlength=len(classes))
    return Matches(objects, found.classes, counts)


def image_scores(truth: Records, found: Candidates, matches: Matches, scores: np.ndarray) -> np.ndarray:
    """A soft F1 for each image, with scores from 0 to 1. It is not a number where there is no object."""
    table, weights = truth.box_table(), scores.clip(0, 1) * (matches.objects != IGNORED)
    objects = np.bincount(table.images[~table.ignore], minlength=len(truth))
    order = np.argsort(-scores, kind="stable")
    hits = np.bincount(found.images[order], weights[order] * matches.where(order).hits(), len(truth))
    claimed = np.bincount(found.images, weights**2, len(truth))
    return np.where(objects > 0, 2 * hits / np.maximum(objects + claimed, 1), np.nan)
