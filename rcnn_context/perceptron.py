"""A small network on the same cues as the trees. It is smooth where they are jagged, so the two err differently."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from rcnn_context.features import CLASS_COLUMN, CONFIDENCE_COLUMN, CUE_COUNT

MEMBERS = 3  # networks from different starts, averaged into one
HIDDEN = 32
STEPS = 1500
BATCH = 256
PRIOR = 20_000  # weight decay is this over the number of rows: much for a small set, little for a large one


@dataclass(frozen=True)
class Perceptron:
    first: np.ndarray  # (inputs, hidden)
    first_bias: np.ndarray
    second: np.ndarray  # (hidden,)
    second_bias: float

    @classmethod
    def fit(cls, table: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> Self:
        from sklearn.neural_network import MLPClassifier  # slow to import, and prediction has no use for it

        inputs = _inputs(table)
        mean, spread = inputs.mean(0), inputs.std(0) + 1e-3
        options = {
            "alpha": min(2, PRIOR / len(inputs)),
            "batch_size": min(BATCH, len(inputs)),
            "max_iter": min(200, 1 + STEPS * BATCH // len(inputs)),
            "learning_rate_init": 0.003,
        }
        with warnings.catch_warnings(action="ignore"):  # it is stopped early on purpose
            members = [
                MLPClassifier([HIDDEN], random_state=seed, **options).fit(
                    (inputs - mean) / spread, hits, weights / weights.mean()
                )
                for seed in range(MEMBERS)
            ]
        first = np.hstack([member.coefs_[0] for member in members]) / spread[:, None]
        first_bias = np.concatenate([member.intercepts_[0] for member in members]) - mean @ first
        second = np.concatenate([member.coefs_[1][:, 0] for member in members]) / MEMBERS
        return cls(first, first_bias, second, float(np.mean([member.intercepts_[1] for member in members])))

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((CUE_COUNT, 0)), np.zeros(0), np.zeros(0), 0.0)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The log-odds of each row. In parts, so that memory does not grow with the hidden layer."""
        parts = (table[start : start + 65_536] for start in range(0, max(1, len(table)), 65_536))
        odds = [np.maximum(_inputs(part) @ self.first + self.first_bias, 0) @ self.second for part in parts]
        return np.concatenate(odds) + self.second_bias


def _inputs(table: np.ndarray) -> np.ndarray:
    """Long tails are pulled in. A class's index is no quantity, so the score's log-odds take its place."""
    inputs, confidences = np.arcsinh(3 * table), table[:, CONFIDENCE_COLUMN].clip(1e-5, 1 - 1e-5)
    inputs[:, CLASS_COLUMN] = np.log(confidences / (1 - confidences))
    return inputs
