"""The candidates that a classifier of true positives is fitted on, and how much each counts."""

from typing import NamedTuple

import numpy as np

from espalier.metrics.voc import IGNORED, Matches

MAX_EXAMPLES = 300_000


class Examples(NamedTuple):
    is_example: np.ndarray  # (M,) among the candidates
    labels: np.ndarray  # (N,) whether each example is a true positive
    weights: np.ndarray  # (N,)

    @classmethod
    def draw(cls, matches: Matches, confidences: np.ndarray, is_kept: np.ndarray, per_true_positive: int) -> Examples:
        """Take all true positives, and a sample of the false ones that favours the confident.

        Args:
            matches: Of M candidates with the ground truth.
            confidences: (M,) Of the candidates on one object, the most confident is the true positive.
            is_kept: (M,) The others play no part.
            per_true_positive: About so many examples are drawn for each, at most.
        """
        is_example = is_kept & (matches.objects != IGNORED)
        ranking = np.flatnonzero(is_example)[np.argsort(-confidences[is_example], kind="stable")]
        is_true_positive = np.zeros(len(is_example), bool)
        is_true_positive[ranking] = matches.where(ranking).hits()

        rates = np.ones(len(is_example))
        limit = min(MAX_EXAMPLES, per_true_positive * (is_true_positive.sum() + 1))
        if is_example.sum() > limit:
            importance = np.sqrt(confidences.clip(1e-6))
            rates = np.where(is_true_positive, 1, (importance * limit / importance[is_example].sum()).clip(max=1))
        is_example &= np.random.default_rng(0).random(len(is_example)) < rates

        # Mean AP counts a rare class as much as a common one. Going halfway to that validated best.
        object_counts = matches.object_counts.clip(1)
        class_weights = np.sqrt(object_counts.mean() / object_counts)
        weights = class_weights[matches.classes[is_example]] / rates[is_example]
        return cls(is_example, is_true_positive[is_example], weights)

    @property
    def are_all_alike(self) -> bool:
        """Then there is nothing to tell apart."""
        return bool(self.labels.all() or not self.labels.any())
