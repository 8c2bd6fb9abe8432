"""The baselines: NMS and Soft-NMS (Bodla et al., 2017), within each class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.confidence import Confidence
from rcnn_context.relations import compiled, corners, iou
from rcnn_context.rescorer import Rescorer


def survivors(found: Candidates, threshold: float) -> np.ndarray:
    """Which candidates no better one of their class overlaps by more than `threshold`."""
    if threshold >= 1:
        return np.ones(len(found.scores), bool)
    return _survivors(found.boxes, found.classes, found.starts, float(threshold))


@compiled
def _survivors(boxes: np.ndarray, classes: np.ndarray, starts: np.ndarray, threshold: float) -> np.ndarray:
    kept = np.ones(len(classes), np.bool_)
    for image in range(len(starts) - 1):
        for i in range(starts[image], starts[image + 1]):
            if kept[i]:
                for j in range(i + 1, starts[image + 1]):
                    if classes[j] == classes[i] and iou(corners(boxes, i), corners(boxes, j)) > threshold:
                        kept[j] = False
    return kept


@compiled
def _decayed(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, starts: np.ndarray, sigma: float
) -> np.ndarray:
    scores, is_open = scores.copy(), np.ones(len(scores), np.bool_)
    for image in range(len(starts) - 1):
        start, end = starts[image], starts[image + 1]
        for first in range(start, end):
            if not is_open[first]:
                continue
            rivals = [j for j in range(first, end) if classes[j] == classes[first]]
            for _ in rivals:
                best = -1
                for j in rivals:
                    if is_open[j] and (best < 0 or scores[j] > scores[best]):
                        best = j
                is_open[best] = False
                for j in rivals:
                    if is_open[j]:
                        scores[j] *= np.exp(-(iou(corners(boxes, best), corners(boxes, j)) ** 2) / sigma)
    return scores


@dataclass(frozen=True)
class Nms(Rescorer):
    nms_iou: float
    confidence: Confidence

    @classmethod
    def fit(cls, found: Candidates, matches: Matches, *, nms_iou: float) -> Self:
        return cls(nms_iou, Confidence.fit(found, matches))

    def __call__(self, found: Candidates) -> np.ndarray:
        return np.where(survivors(found, self.nms_iou), self.confidence(found.scores), -np.inf)


@dataclass(frozen=True)
class SoftNms(Rescorer):
    """Each box that is taken multiplies the scores of those left by exp(-IoU^2 / sigma)."""

    sigma: float
    confidence: Confidence

    @classmethod
    def fit(cls, found: Candidates, matches: Matches, *, sigma: float) -> Self:
        return cls(float(sigma), Confidence.fit(found, matches))

    def __call__(self, found: Candidates) -> np.ndarray:
        return _decayed(found.boxes, self.confidence(found.scores), found.classes, found.starts, self.sigma)
