"""A small network on the same features as the trees. It is smooth where they are jagged, so the two err differently."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rcnn_context.features import smooth_features
from rcnn_context.state import State, to_array

ENSEMBLE_SIZE = 3  # networks from different random starts
HIDDEN_UNITS = 32  # of each
STEPS = 1500
MAX_EPOCHS = 200
BATCH_SIZE = 256
DECAY_ROWS = 20_000  # weight decay is this over the number of rows: much for a small set, little for a large one
MAX_WEIGHT_DECAY = 2
CHUNK_ROWS = 65_536  # that are scored at once, to bound the memory of the hidden layer


@dataclass(frozen=True)
class Perceptron:
    """One hidden layer with ReLU. It holds the units of the whole ensemble, and its output is their mean."""

    hidden_weight: np.ndarray  # (features, units)
    hidden_bias: np.ndarray  # (units,)
    output_weight: np.ndarray  # (units,)
    output_bias: float

    @classmethod
    def fit(cls, table: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        """Fit features (N, features), with a boolean label and a weight for each row."""
        from sklearn.neural_network import MLPClassifier  # slow to import, and prediction has no use for it

        inputs = smooth_features(table)
        mean = inputs.mean(0)
        std = inputs.std(0) + 1e-3
        standardised = (inputs - mean) / std

        networks = []
        for seed in range(ENSEMBLE_SIZE):
            network = MLPClassifier(
                [HIDDEN_UNITS],
                alpha=min(MAX_WEIGHT_DECAY, DECAY_ROWS / len(inputs)),
                batch_size=min(BATCH_SIZE, len(inputs)),
                max_iter=min(MAX_EPOCHS, 1 + STEPS * BATCH_SIZE // len(inputs)),
                learning_rate_init=0.003,
                random_state=seed,
            )
            with warnings.catch_warnings(action="ignore"):  # it is stopped before it converges, on purpose
                network.fit(standardised, labels, weights / weights.mean())
            networks.append(network)

        # The standardisation is fused into the hidden layer.
        hidden_weight = np.hstack([network.coefs_[0] for network in networks]) / std[:, None]
        hidden_bias = np.concatenate([network.intercepts_[0] for network in networks]) - mean @ hidden_weight
        output_weight = np.concatenate([network.coefs_[1][:, 0] for network in networks]) / ENSEMBLE_SIZE
        output_bias = float(np.mean([network.intercepts_[1] for network in networks]))
        return cls(hidden_weight, hidden_bias, output_weight, output_bias)

    @classmethod
    def empty(cls, feature_count: int) -> Self:
        """No hidden units, so that the log-odds are always 0."""
        return cls(np.zeros((feature_count, 0)), np.zeros(0), np.zeros(0), 0.0)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """(N,) The log-odds of each row of features (N, features)."""
        outputs = []
        for start in range(0, max(1, len(table)), CHUNK_ROWS):  # an empty table is one empty chunk
            inputs = smooth_features(table[start : start + CHUNK_ROWS])
            hidden = np.maximum(inputs @ self.hidden_weight + self.hidden_bias, 0)
            outputs.append(hidden @ self.output_weight)
        return np.concatenate(outputs) + self.output_bias

    def state_dict(self) -> State:
        return {
            "first": torch.from_numpy(self.hidden_weight),
            "first_bias": torch.from_numpy(self.hidden_bias),
            "second": torch.from_numpy(self.output_weight),
            "second_bias": self.output_bias,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            hidden_weight=to_array(state["first"]),
            hidden_bias=to_array(state["first_bias"]),
            output_weight=to_array(state["second"]),
            output_bias=state["second_bias"],
        )
