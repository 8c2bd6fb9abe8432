"""Weighted boxes fusion (Solovyev et al., 2021): one list of candidates from several detectors' results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from espalier.metrics.detection import DetectionEvaluator
from espalier.records import Candidates, Detections
from rcnn_context.compilation import compiled
from rcnn_context.confidence import LEAST_CONFIDENCE, Confidence, log_odds
from rcnn_context.geometry import corners, iou
from rcnn_context.rescorer import Cued
from rcnn_context.state import State

MIN_IOU = 0.55  # of a box with the cluster that it joins
POWERS = (0, 2, 5, 12, 40)  # a detector's weight is its mean AP to one of these. The last leaves little but the best


@dataclass(frozen=True)
class Fusion:
    """Boxes of one class that overlap form a cluster, and their weighted mean stands for them."""

    confidences: list[Confidence]  # of each detector
    weights: list[float]
    best_detector: int  # on its own

    @classmethod
    def fit(cls, results: Sequence[Candidates], evaluator_of: Callable[[Candidates], DetectionEvaluator]) -> Self:
        """Choose the weights that give these held-out results the highest mean AP."""

        def mean_ap(candidates: Candidates) -> float:
            return evaluator_of(candidates).matches.mean_area(candidates.scores)

        confidences = [Confidence.fit(candidates, evaluator_of(candidates).matches) for candidates in results]
        precisions = np.array([mean_ap(candidates) for candidates in results]).clip(min=0.01)
        shares = precisions / precisions.max()
        fusions = [cls(confidences, (shares**power).tolist(), int(shares.argmax())) for power in POWERS]
        return max(fusions, key=lambda fusion: mean_ap(fusion(results).candidates))

    def __call__(self, results: Sequence[Candidates]) -> Cued:
        """The clusters, with cues on how far the detectors agree. `results` has each detector's, of the same images."""
        detector_count = len(self.weights)
        detectors = np.repeat(np.arange(detector_count), [len(candidates.scores) for candidates in results])
        confidences = np.concatenate([of(own.scores) for of, own in zip(self.confidences, results, strict=True)])
        joined = Detections(
            boxes=np.vstack([candidates.boxes for candidates in results]),
            scores=confidences.clip(LEAST_CONFIDENCE) * np.take(self.weights, detectors),
            classes=np.concatenate([candidates.classes for candidates in results]),
        )
        image_count = len(results[0].starts) - 1
        images = np.concatenate([candidates.images for candidates in results])
        members, order = Candidates.from_unsorted(joined, images, image_count)

        leaders_of_members, means, overlaps = _cluster(*members)
        leaders, clusters, counts = np.unique(leaders_of_members, return_inverse=True, return_counts=True)
        mean_scores = np.bincount(clusters, members.scores) / counts
        scores = mean_scores * counts.clip(max=detector_count) / sum(self.weights)

        best_of_detector = np.zeros((len(leaders), detector_count))
        np.maximum.at(best_of_detector, (clusters, detectors[order]), confidences[order])
        mean_overlaps = np.bincount(clusters, overlaps) / counts
        cues = np.column_stack([log_odds(best_of_detector), best_of_detector > 0, np.log(counts), mean_overlaps])

        fused = Detections(means[leaders], scores.clip(max=1), members.classes[leaders])
        candidates, order = Candidates.from_unsorted(fused, members.images[leaders], image_count)
        return Cued(candidates, cues[order])

    def state_dict(self) -> State:
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        confidences = [Confidence.from_state_dict(confidence) for confidence in state["confidences"]]
        return cls(confidences, state["weights"], state["best_detector"])


def as_one(results: Sequence[Candidates], fusion: Fusion | None) -> Cued:
    """Without a fusion, there is one detector."""
    return fusion(results) if fusion else Cued.plain(results[0])


@compiled
def _cluster(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the best box down, each joins the cluster whose mean it overlaps most, or else leads a new one.

    Returns:
        For each box: its cluster's leader; if it is one, the cluster's mean box; and its IoU with its cluster's mean.
    """
    leaders = np.arange(len(scores))
    means = boxes.copy()
    totals = scores.copy()
    for image in range(len(starts) - 1):
        for i in range(starts[image], starts[image + 1]):
            best_overlap = MIN_IOU
            for j in range(starts[image], i):
                if leaders[j] == j and classes[j] == classes[i]:
                    overlap = iou(corners(means, j), corners(boxes, i))
                    if overlap > best_overlap:
                        leaders[i] = j
                        best_overlap = overlap
            leader = leaders[i]
            if leader != i:
                totals[leader] += scores[i]
                for side in range(4):
                    means[leader, side] += (boxes[i, side] - means[leader, side]) * scores[i] / totals[leader]

    overlaps = np.empty(len(scores))
    for i in range(len(scores)):
        overlaps[i] = iou(corners(means, leaders[i]), corners(boxes, i))
    return leaders, means, overlaps
