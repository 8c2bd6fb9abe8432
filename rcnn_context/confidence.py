"""Any detector's scores as confidences: numbers from 0 to 1, in the same order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from rcnn_context.state import State

LOG_ODDS_SPREAD = 3.0  # between a typical false positive and a typical true positive
LEAST_CONFIDENCE = 1e-5


def log_odds(confidences: np.ndarray) -> np.ndarray:
    """Always finite."""
    return logit(confidences.clip(LEAST_CONFIDENCE, 1 - LEAST_CONFIDENCE))


@dataclass(frozen=True)
class Confidence:
    """Scores such as an SVM's margins go through a sigmoid. Probabilities stay as they are, which `slope` 0 marks."""

    slope: float
    centre: float  # the score that becomes 0.5

    @classmethod
    def fit(cls, candidates: Candidates, matches: Matches) -> Self:
        scores = candidates.scores
        are_probabilities = np.all((scores >= 0) & (scores <= 1))
        if are_probabilities:
            return cls(slope=0.0, centre=0.0)

        is_true_positive = matches.hits()
        typical_true_positive = np.median(scores[is_true_positive]) if is_true_positive.any() else scores.max()
        typical_false_positive = np.median(scores)  # most candidates are false
        distance = max(typical_true_positive - typical_false_positive, scores.std(), 1e-9)
        return cls(slope=float(LOG_ODDS_SPREAD / distance), centre=float(typical_true_positive))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.slope == 0:
            return scores
        return expit(self.slope * (scores - self.centre))

    def state_dict(self) -> State:
        return {"slope": self.slope, "centre": self.centre}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(slope=state["slope"], centre=state["centre"])
