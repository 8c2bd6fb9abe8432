"""Which tags `predict` adds: of the best few, those that reach a threshold which validation chose."""

import numpy as np

from annotation.completion import Choice, Completion
from annotation.evaluation.protocols import Trial
from espalier.metrics.tags import NO_TAG, overall, per_tag

MOST_ADDED = 5  # by default
DECIMALS = 4  # of a score as it is shown
MOST_TRIED = 100  # thresholds


def added_columns(
    completion: Completion, choice: Choice, count: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Tags (Q, count), best first or `NO_TAG`, and their scores as shown. A tag of score 0 is never added."""
    scores = completion.scores(choice)
    ranked = completion.ranked(scores, choice, count)
    shown = np.take_along_axis(scores, ranked, 1).astype(float).clip(max=1).round(DECIMALS)
    is_added = (shown >= threshold) & (shown > 0)  # given tags score 0
    return np.where(is_added, ranked, NO_TAG), shown


def added_by_default(trial: Trial, choice: Choice, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """As `predict` adds them unless it is told otherwise: the likeliest, without the protocol's cuts."""
    return added_columns(trial.completion, choice._replace(cuts=()), MOST_ADDED, threshold)


def choose_thresholds(trials: dict[str, Trial], choices: dict[str, Choice]) -> dict[str, float]:
    """For each protocol, on validation images. Where none has two tags, none can be hidden to try completion."""
    thresholds = {}
    for protocol, trial in trials.items():
        if trial.truth.any():
            columns, scores = added_by_default(trial, choices[protocol], 0)
            thresholds[protocol] = best_threshold(columns, scores, trial.truth)
    return {protocol: thresholds.get(protocol, thresholds["annotation"]) for protocol in trials}


def best_threshold(columns: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> float:
    """It has the best sum of two F1s: over all pairs, which common tags rule, and over tags, which rare ones do.

    It lies midway between two scores that occur, and of equals the highest is taken.
    """
    levels = np.unique(np.append(scores[columns != NO_TAG], 0))[::-1]
    midpoints = (levels[:-1] + levels[1:]) / 2
    if len(midpoints) > MOST_TRIED:
        midpoints = midpoints[np.linspace(0, len(midpoints) - 1, MOST_TRIED).astype(int)]

    def merit(threshold: float) -> float:
        added = np.where(scores >= threshold, columns, NO_TAG)
        return overall(added, truth).f1 + float(per_tag(added, truth).f1())

    return max(midpoints.tolist(), key=merit, default=0.0)
