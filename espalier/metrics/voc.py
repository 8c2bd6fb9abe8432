"""Average precision as the PASCAL VOC devkit computes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Candidates, Records
from espalier.vision.boxes import iou_matrix

MIN_IOU = 0.5

# What `Matches.objects` holds in place of an object's index.
NOTHING = -1  # the detection overlaps no object of its class enough
IGNORED = -2  # it overlaps a difficult object or a crowd, so it is neither a hit nor a false positive


class PrecisionRecall(NamedTuple):
    """A class's precision-recall curve. It has one point for each detection, from the highest score down."""

    precision: np.ndarray
    recall: np.ndarray

    def at(self, recalls: np.ndarray) -> np.ndarray:
        """The interpolated precision: the best at each of these recalls or beyond, and 0 for one never reached."""
        precision = np.append(self.precision, 0)
        best_from_here_on = np.maximum.accumulate(precision[::-1])[::-1]
        return best_from_here_on[np.searchsorted(self.recall, recalls)]

    def area(self) -> float:
        """The average precision by the rule of VOC 2010 and later."""
        recall_steps = np.diff(self.recall, prepend=0)
        return float(recall_steps @ self.at(self.recall))

    def eleven_points(self) -> float:
        """The average precision by the rule of VOC 2007."""
        return float(self.at(np.arange(0, 1.1, 0.1)).mean())


class Matches(NamedTuple):
    """The object that each of M detections is matched to. Scores play no part in it, so it holds after rescoring."""

    objects: np.ndarray  # (M,) a row of `Records.box_table`, or NOTHING or IGNORED
    classes: np.ndarray  # (M,) of the detections
    object_counts: np.ndarray  # (classes,) without the ignored objects

    def where(self, kept: np.ndarray) -> Matches:
        """The matches that a mask or an array of indices selects."""
        return Matches(self.objects[kept], self.classes[kept], self.object_counts)

    def hits(self) -> np.ndarray:
        """(M,) The true positives: those that come first, in the present order, of all that match their object."""
        _, first_rows = np.unique(self.objects, return_index=True)
        is_first = np.zeros(len(self.objects), bool)
        is_first[first_rows] = True
        return is_first & (self.objects >= 0)

    def curves(self, scores: np.ndarray) -> dict[int, PrecisionRecall]:
        """The curve of each class that has an object, under `scores` (M,). A score of -inf drops its detection."""
        counted = np.flatnonzero((scores > -np.inf) & (self.objects != IGNORED))
        by_class_and_score = np.lexsort((-scores[counted], self.classes[counted]))
        ranked = self.where(counted[by_class_and_score])
        class_starts = np.searchsorted(ranked.classes, np.arange(1, len(self.object_counts)))
        hits_by_class = np.split(ranked.hits(), class_starts)

        curves = {}
        for index, (hits, object_count) in enumerate(zip(hits_by_class, self.object_counts, strict=True)):
            if object_count:
                true_positives = hits.cumsum()
                ranks = np.arange(1, len(hits) + 1)
                curves[index] = PrecisionRecall(true_positives / ranks, true_positives / object_count)
        return curves

    def mean_area(self, scores: np.ndarray) -> float:
        """The mAP under `scores` (M,), by the rule of VOC 2010 and later."""
        return float(np.mean([curve.area() for curve in self.curves(scores).values()]))


def match(truth: Records, found: Candidates, classes: Sequence[str]) -> Matches:
    """Match each detection to the object of its class that it overlaps most, if their IoU is at least 0.5.

    Several detections may match one object. `Matches.hits` decides between them.

    Args:
        truth: The images and their objects.
        found: The detections of the same images, in the same order.
        classes: The names that the detections' class indices refer to. Objects of other classes are left out.
    """
    objects = truth.box_table_for(classes)
    object_starts = np.searchsorted(objects.images, np.arange(len(truth) + 1))
    images_with_objects = np.flatnonzero(np.diff(object_starts))

    matched = np.full(len(found.scores), NOTHING)
    for image in images_with_objects.tolist():
        detections = found.of(image)
        rows = slice(object_starts[image], object_starts[image + 1])
        ious = iou_matrix(detections.boxes, objects.corners[rows])
        ious *= detections.classes[:, None] == objects.classes[rows]  # 0 between different classes

        closest = rows.start + ious.argmax(1)
        closest = np.where(objects.ignore[closest], IGNORED, closest)
        matched[found.starts[image] : found.starts[image + 1]] = np.where(ious.max(1) < MIN_IOU, NOTHING, closest)

    is_counted = (objects.classes >= 0) & ~objects.ignore
    object_counts = np.bincount(objects.classes[is_counted], minlength=len(classes))
    return Matches(matched, found.classes, object_counts)
