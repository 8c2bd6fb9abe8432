"""The article's structured model: a weight for each spatial relation between two classes that occur together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.relations import RELATIONS, extremes
from rcnn_context.rescorer import DROPPED, Cues, Rescorer
from rcnn_context.state import State, to_array
from rcnn_context.structured.class_pairs import ClassPairs
from rcnn_context.structured.cutting_planes import Oracle, Planes, solve
from rcnn_context.structured.layouts import class_weights, layout_gains, pair_weights, weight_count, worst_layouts
from rcnn_context.suppression import survives_nms

GAP_TOLERANCE = 0.01
LAYOUT_THRESHOLD = 0.5  # the score of a gain of 0. The candidates above it are the chosen layout
NEGLIGIBLE_WEIGHT = 1e-12  # what rounding leaves of a weight that the solver has taken back
MAX_TRAINING_CANDIDATES = 100  # of an image. The rest are almost never chosen, and time grows with their square


@dataclass(frozen=True)
class StructuredModel(Rescorer):
    """Scores each candidate by what it adds to its image's best layout: see `rcnn_context.structured.layouts`."""

    nms_iou: float
    class_count: int
    pair_keys: np.ndarray  # of the class pairs that have weights. Any other pair adds nothing to a layout's score
    weights: np.ndarray
    gaps: list[float]  # of the cutting planes, round by round

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches, cues: Cues = None, *, nms_iou: float, c: float) -> Self:
        """Learn weights under which each image's true positives make the best layout.

        Args:
            candidates: Of images that the detector has not trained on.
            matches: Of the candidates with the ground truth, from `espalier.metrics.voc.match`.
            cues: This model has no use for them.
            nms_iou: Of an NMS that comes first. 1 drops nothing.
            c: The SVM's C. A larger one fits these images more closely.
        """
        class_count = len(matches.object_counts)
        candidates, matches = _training_set(candidates, matches, nms_iou)
        image_count = len(candidates.starts) - 1
        pairs = ClassPairs.occurring(candidates, class_count)
        if image_count == 0:
            return cls(nms_iou, class_count, pairs.keys, np.zeros(weight_count(pairs)), gaps=[])

        solution = solve(_oracle(candidates, matches, pairs), image_count, weight_count(pairs), c, GAP_TOLERANCE)

        weights_of_pairs = pair_weights(solution.weights, class_count)
        is_used = (np.abs(weights_of_pairs) > NEGLIGIBLE_WEIGHT).any(axis=1)
        weights = np.concatenate([class_weights(solution.weights, class_count), weights_of_pairs[is_used].ravel()])
        return cls(nms_iou, class_count, pairs.keys[is_used], weights, solution.gaps)

    @cached_property
    def pairs(self) -> ClassPairs:
        return ClassPairs.from_keys(self.pair_keys, self.class_count)

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        # Compiled code checks no bounds, and the weights may come from a file.
        weights_fit = self.weights.shape == (weight_count(self.pairs),)
        if not weights_fit or candidates.classes.max(initial=0) >= self.class_count:
            raise ValueError(f"this rescorer knows {self.class_count} classes")

        is_kept = survives_nms(candidates, self.nms_iou)
        gains = layout_gains(*candidates.where(is_kept), self.weights, self.pairs)
        scores = np.full(len(is_kept), DROPPED)
        scores[is_kept] = (1 + gains / (1 + np.abs(gains))) / 2  # keeps the order and, unlike a sigmoid, stays below 1
        return scores

    def strongest_relations(self, classes: Sequence[str], count: int) -> list[tuple[str, float]]:
        """The `count` most favoured and the `count` most penalised, each as in ("person above horse", 0.8)."""
        weights = pair_weights(self.weights, self.class_count).ravel()
        strongest = []
        for position in extremes(weights, count):
            pair, relation = divmod(position, len(RELATIONS))
            first, second = self.pairs.classes_of(pair)
            strongest.append((f"{classes[second]} {RELATIONS[relation]} {classes[first]}", float(weights[position])))
        return strongest

    def state_dict(self) -> State:
        return {
            "nms_iou": self.nms_iou,
            "class_count": self.class_count,
            "pair_keys": torch.from_numpy(self.pair_keys),
            "weights": torch.from_numpy(self.weights),
            "gaps": self.gaps,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        weights = to_array(state["weights"])
        if "pair_keys" in state:
            pair_keys = to_array(state["pair_keys"])
        else:  # checkpoints and stopped stages of formats 1 and 2 hold the weights of every pair, in the keys' order
            pair_keys = np.arange(len(pair_weights(weights, state["class_count"])))
        return cls(
            nms_iou=state["nms_iou"],
            class_count=state["class_count"],
            pair_keys=pair_keys,
            weights=weights,
            gaps=state["gaps"],
        )


def _training_set(candidates: Candidates, matches: Matches, nms_iou: float) -> tuple[Candidates, Matches]:
    """Each image's best candidates after NMS. An image that has none teaches nothing, and is left out."""
    is_kept = survives_nms(candidates, nms_iou)
    survivors = candidates.where(is_kept)
    ranks_in_image = np.arange(len(survivors.scores)) - survivors.starts[survivors.images]
    is_kept[is_kept] = ranks_in_image < MAX_TRAINING_CANDIDATES

    kept = candidates.where(is_kept)
    return kept._replace(starts=np.unique(kept.starts)), matches.where(is_kept)


def _oracle(candidates: Candidates, matches: Matches, pairs: ClassPairs) -> Oracle:
    is_target = matches.hits()

    def most_violated_planes(weights: np.ndarray) -> Planes:
        values, columns, row_starts, losses = worst_layouts(*candidates, matches.objects, is_target, weights, pairs)
        rows = sparse.csr_array((values, columns, row_starts), (len(losses), len(weights)))
        rows.indices, rows.indptr = sparse.safely_cast_index_arrays(rows, np.int32)  # a quarter less memory
        rows.sort_indices()  # the solver then reads the weights in order
        return Planes(rows, losses)

    return most_violated_planes
