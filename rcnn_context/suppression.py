"""The baselines: no change, non-maximum suppression (NMS) and Soft-NMS (Bodla et al., 2017)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.compilation import compiled
from rcnn_context.confidence import Confidence
from rcnn_context.geometry import corners, iou
from rcnn_context.rescorer import DROPPED, Cues, Rescorer
from rcnn_context.state import State


class Unchanged(Rescorer):
    """Keeps the detector's own scores, even if they are no probabilities."""

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches, cues: Cues = None) -> Self:
        return cls()

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        return candidates.scores

    def state_dict(self) -> State:
        return {}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls()


@dataclass(frozen=True)
class Nms(Rescorer):
    """Drops each box that a better surviving box of its class overlaps by more than `nms_iou`."""

    nms_iou: float
    confidence: Confidence

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches, cues: Cues = None, *, nms_iou: float) -> Self:
        return cls(nms_iou, Confidence.fit(candidates, matches))

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        is_kept = survives_nms(candidates, self.nms_iou)
        return np.where(is_kept, self.confidence(candidates.scores), DROPPED)

    def state_dict(self) -> State:
        return {"nms_iou": self.nms_iou, "confidence": self.confidence.state_dict()}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(nms_iou=state["nms_iou"], confidence=Confidence.from_state_dict(state["confidence"]))


@dataclass(frozen=True)
class SoftNms(Rescorer):
    """Takes a class's boxes from the best down. Each multiplies the scores of those left by exp(-IoU^2 / sigma)."""

    sigma: float
    confidence: Confidence

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches, cues: Cues = None, *, sigma: float) -> Self:
        return cls(float(sigma), Confidence.fit(candidates, matches))

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        confidences = self.confidence(candidates.scores)
        return _soft_nms(candidates.boxes, confidences, candidates.classes, candidates.starts, self.sigma)

    def state_dict(self) -> State:
        return {"sigma": self.sigma, "confidence": self.confidence.state_dict()}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(sigma=state["sigma"], confidence=Confidence.from_state_dict(state["confidence"]))


def survives_nms(candidates: Candidates, max_iou: float) -> np.ndarray:
    """(M,) Whether each candidate is left after NMS within its image and class."""
    if max_iou >= 1:
        return np.ones(len(candidates.scores), bool)
    return _nms(candidates.boxes, candidates.classes, candidates.starts, float(max_iou))


@compiled
def _nms(boxes: np.ndarray, classes: np.ndarray, starts: np.ndarray, max_iou: float) -> np.ndarray:
    is_kept = np.ones(len(classes), np.bool_)
    for image in range(len(starts) - 1):
        end = starts[image + 1]
        for better in range(starts[image], end):
            if not is_kept[better]:
                continue
            for worse in range(better + 1, end):
                if classes[worse] == classes[better] and iou(corners(boxes, better), corners(boxes, worse)) > max_iou:
                    is_kept[worse] = False
    return is_kept


@compiled
def _soft_nms(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, starts: np.ndarray, sigma: float
) -> np.ndarray:
    scores = scores.copy()
    is_left = np.ones(len(scores), np.bool_)
    for image in range(len(starts) - 1):
        end = starts[image + 1]
        for first in range(starts[image], end):
            if not is_left[first]:  # its class has been done
                continue
            same_class = [i for i in range(first, end) if classes[i] == classes[first]]
            for _ in same_class:
                best = -1
                for i in same_class:
                    if is_left[i] and (best < 0 or scores[i] > scores[best]):
                        best = i
                is_left[best] = False
                for i in same_class:
                    if is_left[i]:
                        overlap = iou(corners(boxes, best), corners(boxes, i))
                        scores[i] *= np.exp(-(overlap**2) / sigma)
    return scores
