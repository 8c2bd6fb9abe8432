"""The article's context model: a weight for each relation between each two classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.cutting_planes import solve
from rcnn_context.layouts import infer, pair_weights, weight_count, worst_layouts
from rcnn_context.relations import RELATIONS
from rcnn_context.rescorer import Rescorer
from rcnn_context.suppression import survivors

GAP = 0.01
ON_ABOVE = 0.5  # the score of a gain of 0
MAX_TRAINING_CANDIDATES = 100  # of a picture. The rest are almost never on, and cost time with their square


@dataclass(frozen=True)
class StructuredModel(Rescorer):
    nms_iou: float  # a loose NMS comes first
    class_count: int
    weights: np.ndarray
    gaps: list[float]  # of the cutting planes, round by round

    @classmethod
    def fit(cls, found: Candidates, matches: Matches, *, nms_iou: float, c: float) -> Self:
        kept = survivors(found, nms_iou)
        kept[kept] = _ranks(found.where(kept)) < MAX_TRAINING_CANDIDATES
        found, matches = found.where(kept), matches.where(kept)
        found = found._replace(starts=np.unique(found.starts))  # pictures without candidates teach nothing
        class_count, truth = len(matches.object_counts), matches.hits()
        shape = len(found.starts) - 1, weight_count(class_count)

        def oracle(weights: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
            *rows, losses = worst_layouts(*found, matches.objects, truth, weights, class_count)
            return sparse.csr_array(tuple(rows), shape), losses

        if not len(found.scores):
            return cls(nms_iou, class_count, np.zeros(shape[1]), [])
        solution = solve(oracle, *shape, c, GAP)
        return cls(nms_iou, class_count, solution.weights, [float(gap) for gap in solution.gaps])

    def __call__(self, found: Candidates) -> np.ndarray:
        # Compiled code checks no bounds, and the weights may come from a file.
        if self.weights.shape != (weight_count(self.class_count),) or found.classes.max(initial=0) >= self.class_count:
            raise ValueError(f"this rescorer knows {self.class_count} classes")
        kept, scores = survivors(found, self.nms_iou), np.full(len(found.scores), -np.inf)
        gains = infer(*found.where(kept), self.weights, self.class_count)
        scores[kept] = (1 + gains / (1 + np.abs(gains))) / 2  # keeps the order, and unlike a sigmoid never rounds to 1
        return scores

    def strongest_relations(self, classes: tuple[str, ...], count: int) -> list[tuple[str, float]]:
        """The `count` most favoured and the `count` most penalised, as in ("person above horse", 0.8)."""
        pairs = pair_weights(self.weights, self.class_count)
        order = np.argsort(-pairs, axis=None)
        places = zip(
            *np.unravel_index(list(dict.fromkeys([*order[:count], *order[-count:]])), pairs.shape), strict=True
        )
        return [
            (f"{classes[j]} {RELATIONS[r]} {classes[i]}", float(pairs[i, j, r])) for i, j, r in places if pairs[i, j, r]
        ]


def _ranks(found: Candidates) -> np.ndarray:
    return np.arange(len(found.scores)) - found.starts[found.pictures]
