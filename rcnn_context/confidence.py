"""Any detector's scores as numbers from 0 to 1, in the same order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from espalier.metrics.voc import Matches
from espalier.records import Candidates

SPREAD = 3.0  # in log-odds, between a typical false positive and a typical hit


@dataclass(frozen=True)
class Confidence:
    """Probabilities stay as they are (`slope` is 0). Margins and the like go through a sigmoid."""

    slope: float
    centre: float

    @classmethod
    def fit(cls, found: Candidates, matches: Matches) -> Self:
        scores, hits = found.scores, matches.hits()
        if not len(scores) or (scores.min() >= 0 and scores.max() <= 1):
            return cls(0.0, 0.0)
        centre = np.median(scores[hits]) if hits.any() else scores.max()
        return cls(float(SPREAD / max(centre - np.median(scores), scores.std(), 1e-9)), float(centre))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.slope * (scores - self.centre)) if self.slope else scores
