"""Precision, recall and F1 against the threshold on a detector's score, and the threshold that does best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.metrics.errors import Errors

THRESHOLDS = np.arange(1, 100) / 100
LOW_SCORE = 0.05
KEPT_SHARE = 0.85  # of the best F1


class Outcomes(NamedTuple):
    """M detections that are right or wrong, and what there was to find in each of C classes."""

    scores: np.ndarray  # (M,)
    classes: np.ndarray  # (M,)
    is_hit: np.ndarray  # (M,)
    object_counts: np.ndarray  # (C,)

    @classmethod
    def of(cls, errors: Errors) -> Outcomes:
        counts = ~errors.is_ignored
        detections = errors.detections
        return cls(detections.scores[counts], detections.classes[counts], errors.is_hit[counts], errors.object_counts)

    def thresholds(self) -> np.ndarray:
        """Those worth trying. Another detector's scores need not lie between 0 and 1, and may all be tiny."""
        lowest, highest = self.scores.min(initial=0), self.scores.max(initial=0)
        if lowest == 0 and LOW_SCORE <= highest <= 1:
            return THRESHOLDS
        return lowest + (THRESHOLDS - THRESHOLDS[0]) * (highest - lowest)

    def at(self, thresholds: Sequence[float] | np.ndarray) -> Curves:
        """With the detections whose score is at least each of these rising thresholds."""
        shape = (len(self.object_counts), len(thresholds) + 1)
        cells = self.classes * shape[1] + np.searchsorted(thresholds, self.scores, side="right")

        def passing(cells: np.ndarray) -> np.ndarray:
            histogram = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
            return histogram.sum(1, keepdims=True) - histogram.cumsum(1)[:, :-1]

        hits = passing(cells[self.is_hit])
        detections = passing(cells)
        objects = self.object_counts[:, None]
        return Curves(
            precision=hits / detections.clip(1),
            recall=hits / objects.clip(1),
            f1=2 * hits / (detections + objects).clip(1),
            has_objects=self.object_counts > 0,
        )


class Curves(NamedTuple):
    """The first three are (classes, thresholds). A class without a detection has a precision of 0."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    has_objects: np.ndarray  # (classes,)

    def means(self) -> dict[str, np.ndarray]:
        """Each curve's mean (thresholds,) over the classes that have an object."""
        return {name: getattr(self, name)[self.has_objects].mean(0) for name in ("precision", "recall", "f1")}


def best_threshold(outcomes: Outcomes, *others: Outcomes, least_f1: float = 0) -> float | None:
    """The one with the highest mean F1. None unless that F1 is above `least_f1`.

    The `others` count as much as `outcomes`, but may cost those only a small part of their best F1.
    """
    thresholds = outcomes.thresholds()
    own_f1, *other_f1s = (each.at(thresholds).means()["f1"] for each in (outcomes, *others))
    if own_f1.max() <= least_f1:
        return None
    f1 = sum(other_f1s, own_f1) * (own_f1 >= KEPT_SHARE * own_f1.max())
    equally_good = thresholds[f1 == f1.max()]
    return float(equally_good[len(equally_good) // 2])
