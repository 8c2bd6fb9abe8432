"""The structured model that ranks by marginals: each candidate's probability of being in the right layout.

Mean-field inference finds them in rounds. A round takes every candidate's log-odds to be a linear function of its own
score and of the messages from the others: see `rcnn_context.structured.messages`. Each round's weights are fitted by a
logistic regression, on the marginals of the round before (Ross et al., 2011).
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.confidence import Confidence, log_odds
from rcnn_context.examples import Examples
from rcnn_context.relations import extremes
from rcnn_context.rescorer import DROPPED, Cued, Cues, Rescorer
from rcnn_context.state import State, to_array
from rcnn_context.structured.messages import PAIR_RELATIONS, SHARED_COUNT, Messages
from rcnn_context.suppression import survives_nms

ROUNDS = 2
MAX_STEPS = 100  # of the solver, in a round
EXAMPLES_PER_TRUE_POSITIVE = 8
CHUNK_ROWS = 65_536  # that are scored at once, to bound the memory of the messages
KINKS = (-2, 0)  # log-odds at which the calibration of a score may change its slope
OWN_COUNT = 1 + len(KINKS)

# The spread of each kind of weight before any data is seen, where a shared message's is 1. So a rare class, or a rare
# pair of classes, stays close to what all classes share.
SCORE_SPREAD = 1.0
CUE_SPREAD = 0.22  # for a cue that has been standardised
CLASS_SPREAD = 0.3
PAIR_SPREAD = 0.2


class Round(NamedTuple):
    pair_keys: np.ndarray  # of the messages between classes that have a weight: see `Messages.keys`
    weights: np.ndarray  # in the order of `_Inputs.matrix`. The bias comes last


@dataclass(frozen=True)
class _Inputs:
    """The inputs of one round, for N candidates."""

    own: np.ndarray  # (N, OWN_COUNT + cues)
    classes: sparse.csr_array  # (N, 2 classes) for each class's own bias and slope
    messages: Messages

    def matrix(self, pair_keys: np.ndarray) -> sparse.csr_array:
        dense = sparse.csr_array(np.hstack([self.own, self.messages.shared]))
        return sparse.hstack([dense, self.classes, self.messages.of_pairs(pair_keys)], format="csr")

    def log_odds(self, fitted: Round) -> np.ndarray:
        blocks = [self.own, self.messages.shared, self.classes, self.messages.of_pairs(fitted.pair_keys)]
        *weights, bias = np.split(fitted.weights, np.cumsum([block.shape[1] for block in blocks]))
        return sum(block @ part for block, part in zip(blocks, weights, strict=True)) + bias


@dataclass(frozen=True)
class MeanFieldModel(Rescorer):
    nms_iou: float
    class_count: int
    between_classes: bool
    confidence: Confidence
    rounds: list[Round]

    @classmethod
    def fit(
        cls,
        candidates: Candidates,
        matches: Matches,
        cues: Cues = None,
        *,
        nms_iou: float,
        c: float,
        between_classes: bool = True,
    ) -> Self:
        """Learn which candidates are true positives.

        Args:
            candidates: Of images that the detector has not trained on.
            matches: Of the candidates with the ground truth, from `espalier.metrics.voc.match`.
            cues: More inputs for each candidate, if there are any.
            nms_iou: Of an NMS that comes first. 1 drops nothing.
            c: A larger one fits these images more closely.
            between_classes: False lets a candidate hear only from boxes of its own class.
        """
        confidence = Confidence.fit(candidates, matches)
        model = cls(nms_iou, len(matches.object_counts), between_classes, confidence, rounds=[])
        is_kept, kept = model._survivors(candidates, cues)
        matches = matches.where(is_kept)

        marginals = kept.candidates.scores
        for _ in range(ROUNDS):
            if model.rounds:
                marginals = model._updated(kept, marginals, model.rounds[-1])
            examples = Examples.draw(matches, marginals, np.ones(len(marginals), bool), EXAMPLES_PER_TRUE_POSITIVE)
            if examples.are_all_alike:
                break
            inputs = model._inputs(kept, marginals, np.flatnonzero(examples.is_example))
            model.rounds.append(_fit_round(inputs, examples, c))
        return model

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        is_kept, kept = self._survivors(candidates, cues)
        marginals = kept.candidates.scores
        for fitted in self.rounds:
            marginals = self._updated(kept, marginals, fitted)
        scores = np.full(len(is_kept), DROPPED)
        scores[is_kept] = marginals
        return scores

    def _survivors(self, candidates: Candidates, cues: Cues) -> tuple[np.ndarray, Cued]:
        """Which candidates the NMS leaves; and those, with confidences for scores."""
        if candidates.classes.max(initial=0) >= self.class_count:  # compiled code checks no bounds
            raise ValueError(f"this rescorer knows {self.class_count} classes")
        is_kept = survives_nms(candidates, self.nms_iou)
        candidates = candidates._replace(scores=self.confidence(candidates.scores))
        cued = Cued.plain(candidates) if cues is None else Cued(candidates, cues)
        return is_kept, self.described(cued).where(is_kept)

    def described(self, cued: Cued) -> Cued:
        """A subclass may add cues of its own."""
        return cued

    def _updated(self, cued: Cued, marginals: np.ndarray, fitted: Round) -> np.ndarray:
        chunks = np.array_split(np.arange(len(marginals)), 1 + len(marginals) // CHUNK_ROWS)
        return expit(np.concatenate([self._inputs(cued, marginals, rows).log_odds(fitted) for rows in chunks]))

    def _inputs(self, cued: Cued, marginals: np.ndarray, rows: np.ndarray) -> _Inputs:
        candidates, cues = cued
        odds = log_odds(candidates.scores[rows])
        own = np.column_stack([odds, *((odds - kink).clip(0) for kink in KINKS), cues[rows]])

        columns = 2 * candidates.classes[rows, None] + (0, 1)
        values = np.column_stack([np.ones(len(rows)), odds / 3])  # 3 is about the spread of log-odds
        entries = (values.ravel(), columns.ravel(), 2 * np.arange(len(rows) + 1))
        classes = sparse.csr_array(entries, (len(rows), 2 * self.class_count))
        return _Inputs(own, classes, Messages.to(rows, candidates, marginals, self.class_count, self.between_classes))

    def strongest_relations(self, classes: Sequence[str], count: int) -> list[tuple[str, float]]:
        """The `count` highest and lowest weights between two classes, each as in ("person above horse", 0.8)."""
        if not self.rounds:
            return []
        keys, all_weights = self.rounds[-1]
        weights = all_weights[len(all_weights) - 1 - len(keys) : -1]
        named = []
        for position in extremes(weights, count):
            pair, relation = divmod(keys[position], len(PAIR_RELATIONS))
            receiver, sender = divmod(pair, self.class_count)
            named.append(
                (f"{classes[sender]} {PAIR_RELATIONS[relation]} {classes[receiver]}", weights[position].item())
            )
        return named

    def state_dict(self) -> State:
        return {
            "nms_iou": self.nms_iou,
            "class_count": self.class_count,
            "between_classes": self.between_classes,
            "confidence": self.confidence.state_dict(),
            "rounds": [[torch.from_numpy(array) for array in fitted] for fitted in self.rounds],
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            nms_iou=state["nms_iou"],
            class_count=state["class_count"],
            between_classes=state["between_classes"],
            confidence=Confidence.from_state_dict(state["confidence"]),
            rounds=[Round(*map(to_array, tensors)) for tensors in state["rounds"]],
        )


def _fit_round(inputs: _Inputs, examples: Examples, c: float) -> Round:
    from sklearn.linear_model import LogisticRegression  # slow to import, and prediction has no use for it

    # Centred inputs let the solver converge in tens of steps.
    mean = inputs.own.mean(0)
    pair_keys = np.unique(inputs.messages.keys)
    matrix = replace(inputs, own=inputs.own - mean).matrix(pair_keys)

    # The solver has one penalty for all weights, so each input is scaled by its weight's spread.
    spreads = np.concatenate(
        [
            np.full(OWN_COUNT, SCORE_SPREAD),
            CUE_SPREAD / (inputs.own[:, OWN_COUNT:].std(0) + 1e-3),
            np.ones(SHARED_COUNT),
            np.full(inputs.classes.shape[1], CLASS_SPREAD),
            np.full(len(pair_keys), PAIR_SPREAD),
        ]
    )
    matrix.data *= spreads[matrix.indices]
    regression = LogisticRegression(C=c, max_iter=MAX_STEPS, tol=1e-5)
    with warnings.catch_warnings(action="ignore"):  # the last steps to convergence would change no ranking
        regression.fit(matrix, examples.labels, examples.weights)

    weights = regression.coef_[0] * spreads
    bias = regression.intercept_[0] - mean @ weights[: len(mean)]
    return Round(pair_keys, np.append(weights, bias))
