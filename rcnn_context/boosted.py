"""The boosted rescorer: trees and a small network predict whether a candidate is a true positive."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from espalier.metrics.voc import IGNORED, Matches
from espalier.records import Candidates
from rcnn_context.confidence import Confidence
from rcnn_context.features import feature_table
from rcnn_context.perceptron import Perceptron
from rcnn_context.rescorer import DROPPED, Rescorer
from rcnn_context.state import State
from rcnn_context.suppression import survives_nms
from rcnn_context.trees import Trees

# Beyond either limit, only a sample of the false positives is fitted.
MAX_EXAMPLES = 300_000
MAX_EXAMPLES_PER_TRUE_POSITIVE = 30


@dataclass(frozen=True)
class BoostedModel(Rescorer):
    """Scores a candidate from the features in `rcnn_context.features`, by the mean log-odds of its two models."""

    nms_iou: float
    class_count: int
    confidence: Confidence
    trees: Trees
    perceptron: Perceptron

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches, *, nms_iou: float, trees: int, depth: int) -> Self:
        """Learn which candidates are true positives.

        Args:
            candidates: Of images that the detector has not trained on.
            matches: Of the candidates with the ground truth, from `espalier.metrics.voc.match`.
            nms_iou: Of an NMS that comes first. What it drops still counts as evidence. 1 drops nothing.
            trees: How many trees to fit.
            depth: Of each tree.
        """
        class_count = len(matches.object_counts)
        confidence = Confidence.fit(candidates, matches)

        is_example = survives_nms(candidates, nms_iou) & (matches.objects != IGNORED)
        is_true_positive = np.zeros(len(is_example), bool)
        is_true_positive[is_example] = matches.where(is_example).hits()
        sampling_rates = _sampling_rates(confidence(candidates.scores), is_example, is_true_positive)
        is_example &= np.random.default_rng(0).random(len(is_example)) < sampling_rates

        labels = is_true_positive[is_example]
        if labels.all() or not labels.any():  # there is nothing to tell apart
            return cls(nms_iou, class_count, confidence, Trees.empty(), Perceptron.empty())

        # Mean AP counts a rare class as much as a common one. Going halfway to that validated best.
        object_counts = matches.object_counts.clip(1)
        class_weights = np.sqrt(object_counts.mean() / object_counts)
        weights = class_weights[candidates.classes[is_example]] / sampling_rates[is_example]

        table = _features(candidates, confidence, is_example, class_count)
        fitted_trees = Trees.fit(table, labels, weights, count=trees, depth=depth)
        return cls(nms_iou, class_count, confidence, fitted_trees, Perceptron.fit(table, labels, weights))

    def __call__(self, candidates: Candidates) -> np.ndarray:
        is_kept = survives_nms(candidates, self.nms_iou)
        table = _features(candidates, self.confidence, is_kept, self.class_count)
        log_odds = (self.trees(table) + self.perceptron(table)) / 2
        scores = np.full(len(is_kept), DROPPED)
        scores[is_kept] = expit(log_odds)
        return scores

    def state_dict(self) -> State:
        return {
            "nms_iou": self.nms_iou,
            "class_count": self.class_count,
            "confidence": self.confidence.state_dict(),
            "trees": self.trees.state_dict(),
            "perceptron": self.perceptron.state_dict(),
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            nms_iou=state["nms_iou"],
            class_count=state["class_count"],
            confidence=Confidence.from_state_dict(state["confidence"]),
            trees=Trees.from_state_dict(state["trees"]),
            perceptron=Perceptron.from_state_dict(state["perceptron"]),
        )


def _features(candidates: Candidates, confidence: Confidence, is_wanted: np.ndarray, class_count: int) -> np.ndarray:
    if candidates.classes.max(initial=0) >= class_count:  # compiled code checks no bounds
        raise ValueError(f"this rescorer knows {class_count} classes")
    confidences = confidence(candidates.scores)
    return feature_table(candidates.boxes, confidences, candidates.classes, candidates.starts, is_wanted, class_count)


def _sampling_rates(confidences: np.ndarray, is_example: np.ndarray, is_true_positive: np.ndarray) -> np.ndarray:
    """(M,) The probability that each candidate is fitted. It is 1 for true positives, and low for unlikely boxes."""
    limit = min(MAX_EXAMPLES, MAX_EXAMPLES_PER_TRUE_POSITIVE * (is_true_positive.sum() + 1))
    if is_example.sum() <= limit:
        return np.ones(len(is_example))
    importance = np.sqrt(confidences.clip(1e-6))
    rates = importance * limit / importance[is_example].sum()
    return np.where(is_true_positive, 1, rates.clip(max=1))
