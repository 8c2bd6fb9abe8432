"""The boosted rescorer: trees and a small network predict whether a candidate is a true positive."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.confidence import Confidence
from rcnn_context.examples import Examples
from rcnn_context.features import feature_table
from rcnn_context.perceptron import Perceptron
from rcnn_context.rescorer import DROPPED, Cues, Rescorer
from rcnn_context.state import State
from rcnn_context.suppression import survives_nms
from rcnn_context.trees import Trees

EXAMPLES_PER_TRUE_POSITIVE = 30


@dataclass(frozen=True)
class BoostedModel(Rescorer):
    """Scores a candidate from the features in `rcnn_context.features`, by the mean log-odds of its two models."""

    nms_iou: float
    class_count: int
    confidence: Confidence
    trees: Trees
    perceptron: Perceptron

    @classmethod
    def fit(
        cls, candidates: Candidates, matches: Matches, cues: Cues = None, *, nms_iou: float, trees: int, depth: int
    ) -> Self:
        """Learn which candidates are true positives.

        Args:
            candidates: Of images that the detector has not trained on.
            matches: Of the candidates with the ground truth, from `espalier.metrics.voc.match`.
            cues: More features of each candidate, if there are any.
            nms_iou: Of an NMS that comes first. What it drops still counts as evidence. 1 drops nothing.
            trees: How many trees to fit.
            depth: Of each tree.
        """
        class_count = len(matches.object_counts)
        confidence = Confidence.fit(candidates, matches)

        is_kept = survives_nms(candidates, nms_iou)
        examples = Examples.draw(matches, confidence(candidates.scores), is_kept, EXAMPLES_PER_TRUE_POSITIVE)
        table = _features(candidates, cues, confidence, examples.is_example, class_count)
        if examples.are_all_alike:
            return cls(nms_iou, class_count, confidence, Trees.empty(), Perceptron.empty(table.shape[1]))

        _, labels, weights = examples
        fitted_trees = Trees.fit(table, labels, weights, count=trees, depth=depth)
        return cls(nms_iou, class_count, confidence, fitted_trees, Perceptron.fit(table, labels, weights))

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        is_kept = survives_nms(candidates, self.nms_iou)
        table = _features(candidates, cues, self.confidence, is_kept, self.class_count)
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


def _features(
    candidates: Candidates, cues: Cues, confidence: Confidence, is_wanted: np.ndarray, class_count: int
) -> np.ndarray:
    if candidates.classes.max(initial=0) >= class_count:  # compiled code checks no bounds
        raise ValueError(f"this rescorer knows {class_count} classes")
    confidences = confidence(candidates.scores)
    table = feature_table(candidates.boxes, confidences, candidates.classes, candidates.starts, is_wanted, class_count)
    return table if cues is None else np.hstack([table, cues[is_wanted]], dtype=np.float32)
