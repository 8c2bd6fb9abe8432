"""The stronger rescorer: boosted trees and a small network predict "is a true positive" from a box's surroundings."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from espalier.metrics.voc import IGNORED, Matches
from espalier.records import Candidates
from rcnn_context.confidence import Confidence
from rcnn_context.features import cues
from rcnn_context.perceptron import Perceptron
from rcnn_context.rescorer import Rescorer
from rcnn_context.suppression import survivors
from rcnn_context.trees import Trees

# Beyond either, unlikely false positives are thinned out before fitting, and those left are weighted up.
MAX_ROWS = 300_000
MAX_ROWS_A_HIT = 30


@dataclass(frozen=True)
class BoostedModel(Rescorer):
    nms_iou: float  # only survivors are rescored, but the boxes that they suppress still count as evidence
    class_count: int
    confidence: Confidence
    trees: Trees
    perceptron: Perceptron

    @classmethod
    def fit(cls, found: Candidates, matches: Matches, *, nms_iou: float, trees: int, depth: int) -> Self:
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import, and prediction has no use for it

        class_count, confidence = len(matches.object_counts), Confidence.fit(found, matches)
        rows = survivors(found, nms_iou) & (matches.objects != IGNORED)
        hits = np.zeros(len(rows), bool)
        hits[rows] = matches.where(rows).hits()
        chances = _keeping_chances(confidence(found.scores), rows, hits)
        rows &= np.random.default_rng(0).random(len(rows)) < chances
        if len(np.unique(hits[rows])) < 2:  # nothing to tell apart
            return cls(nms_iou, class_count, confidence, Trees.none(), Perceptron.none())

        # Mean AP counts a rare class as much as a common one. Going halfway to that validated best.
        counts = matches.object_counts.clip(1)
        weights = np.sqrt(counts.mean() / counts)[found.classes[rows]] / chances[rows]
        model = HistGradientBoostingClassifier(
            max_iter=trees,
            learning_rate=min(0.3, 12 / trees),
            max_depth=depth,
            max_leaf_nodes=None,
            min_samples_leaf=20,
            l2_regularization=5,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=0,
        )
        table = _table(found, confidence, rows, class_count)
        model.fit(table, hits[rows], sample_weight=weights)
        return cls(nms_iou, class_count, confidence, Trees.of(model), Perceptron.fit(table, hits[rows], weights))

    def __call__(self, found: Candidates) -> np.ndarray:
        kept, scores = survivors(found, self.nms_iou), np.full(len(found.scores), -np.inf)
        table = _table(found, self.confidence, kept, self.class_count)
        scores[kept] = expit((self.trees(table) + self.perceptron(table)) / 2)
        return scores


def _table(found: Candidates, confidence: Confidence, rows: np.ndarray, class_count: int) -> np.ndarray:
    if found.classes.max(initial=0) >= class_count:
        raise ValueError(f"this rescorer knows {class_count} classes")
    return cues(found.boxes, confidence(found.scores), found.classes, found.starts, rows, class_count)


def _keeping_chances(confidences: np.ndarray, rows: np.ndarray, hits: np.ndarray) -> np.ndarray:
    most = min(MAX_ROWS, MAX_ROWS_A_HIT * (hits.sum() + 1))
    if rows.sum() <= most:
        return np.ones(len(rows))
    shares = np.sqrt(confidences.clip(1e-6))
    return np.where(hits, 1, (shares * most / shares[rows].sum()).clip(max=1))
