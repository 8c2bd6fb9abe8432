"""The article's context model: a weight for each relation between two classes that occur together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.relations import RELATIONS
from rcnn_context.rescorer import Rescorer
from rcnn_context.structured.class_pairs import ClassPairs
from rcnn_context.structured.cutting_planes import solve
from rcnn_context.structured.layouts import infer, pair_weights, weight_count, worst_layouts
from rcnn_context.suppression import survivors

GAP = 0.01
ON_ABOVE = 0.5  # the score of a gain of 0
NEGLIGIBLE = 1e-12  # what rounding leaves of a weight that the solver has taken back
MAX_TRAINING_CANDIDATES = 100  # of an image. The rest are almost never on, and cost time with their square


@dataclass(frozen=True)
class StructuredModel(Rescorer):
    nms_iou: float  # a loose NMS comes first
    class_count: int
    pair_keys: np.ndarray  # of the class pairs that have weights. Any other pair adds nothing to a layout's score
    weights: np.ndarray
    gaps: list[float]  # of the cutting planes, round by round

    @classmethod
    def fit(cls, found: Candidates, matches: Matches, *, nms_iou: float, c: float) -> Self:
        kept = survivors(found, nms_iou)
        kept[kept] = _ranks(found.where(kept)) < MAX_TRAINING_CANDIDATES
        found, matches = found.where(kept), matches.where(kept)
        found = found._replace(starts=np.unique(found.starts))  # images without candidates teach nothing
        class_count = len(matches.object_counts)
        truth = matches.hits()
        pairs = ClassPairs.occurring(found, class_count)
        shape = len(found.starts) - 1, weight_count(pairs)

        def oracle(weights: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
            *rows, losses = worst_layouts(*found, matches.objects, truth, weights, pairs)
            planes = sparse.csr_array(tuple(rows), shape)
            planes.indices, planes.indptr = sparse.safely_cast_index_arrays(planes, np.int32)  # a quarter less memory
            planes.sort_indices()  # the solver then reads the weights in order
            return planes, losses

        if not len(found.scores):
            return cls(nms_iou, class_count, pairs.keys, np.zeros(shape[1]), [])
        solution = solve(oracle, *shape, c, GAP)
        own_weights = solution.weights[: 2 * class_count]
        by_pair = pair_weights(solution.weights, class_count)
        is_used = (np.abs(by_pair) > NEGLIGIBLE).any(axis=1)
        weights = np.concatenate([own_weights, by_pair[is_used].ravel()])
        return cls(nms_iou, class_count, pairs.keys[is_used], weights, [float(gap) for gap in solution.gaps])

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any]) -> Self:
        if "pair_keys" not in plain:  # formats 1 and 2 hold the weights of every pair, in the order of the keys
            pair_count = len(pair_weights(plain["weights"].numpy(), plain["class_count"]))
            plain = plain | {"pair_keys": torch.arange(pair_count)}
        return super().from_state_dict(plain)

    @cached_property
    def pairs(self) -> ClassPairs:
        return ClassPairs.of(self.pair_keys, self.class_count)

    def __call__(self, found: Candidates) -> np.ndarray:
        # Compiled code checks no bounds, and the weights may come from a file.
        if self.weights.shape != (weight_count(self.pairs),) or found.classes.max(initial=0) >= self.class_count:
            raise ValueError(f"this rescorer knows {self.class_count} classes")
        kept, scores = survivors(found, self.nms_iou), np.full(len(found.scores), -np.inf)
        gains = infer(*found.where(kept), self.weights, self.pairs)
        scores[kept] = (1 + gains / (1 + np.abs(gains))) / 2  # keeps the order, and unlike a sigmoid never rounds to 1
        return scores

    def strongest_relations(self, classes: tuple[str, ...], count: int) -> list[tuple[str, float]]:
        """The `count` most favoured and the `count` most penalised, as in ("person above horse", 0.8)."""
        by_pair = pair_weights(self.weights, self.class_count)
        order = np.argsort(-by_pair, axis=None, kind="stable")
        strongest = []
        for place in dict.fromkeys([*order[:count], *order[-count:]]):
            pair, relation = divmod(place, len(RELATIONS))
            first, second = self.pairs.classes_of(pair)
            if weight := float(by_pair[pair, relation]):
                strongest.append((f"{classes[second]} {RELATIONS[relation]} {classes[first]}", weight))
        return strongest


def _ranks(found: Candidates) -> np.ndarray:
    return np.arange(len(found.scores)) - found.starts[found.images]
