"""Choosing, on validation images, the score from which `predict` adds a tag."""

from collections.abc import Mapping

import numpy as np

from annotation.adding import AddedTags
from annotation.completion import Choice
from annotation.evaluation.protocols import ProtocolName, Trial
from espalier.metrics.tags import NO_TAG, overall, per_tag

MAX_CANDIDATES = 100


def choose_thresholds(
    trials: Mapping[ProtocolName, Trial], choices: Mapping[ProtocolName, Choice]
) -> dict[ProtocolName, float]:
    """One for each protocol. If no image has two tags, none can be hidden, and annotation's serves for both."""

    def choose(protocol: ProtocolName) -> float:
        trial = trials[protocol]
        return best_threshold(trial.added_by_default(choices[protocol], threshold=0), trial.targets)

    annotation_threshold = choose("annotation")
    has_hidden_tags = trials["completion"].targets.any()
    completion_threshold = choose("completion") if has_hidden_tags else annotation_threshold
    return {"annotation": annotation_threshold, "completion": completion_threshold}


def best_threshold(added: AddedTags, targets: np.ndarray) -> float:
    """The threshold with the best sum of two F1s. Of equally good ones, the highest is taken.

    One F1 is over all pairs of an image and a tag, where frequent tags weigh most. The other is of the means over tags,
    where rare tags weigh as much. Each candidate lies midway between two scores that occur.

    Args:
        added: The tags that a threshold of 0 would add.
        targets: (Q, T) booleans.
    """
    scores = added.scores[added.columns != NO_TAG]
    descending = np.unique(np.append(scores, 0))[::-1]
    candidates = (descending[:-1] + descending[1:]) / 2
    if len(candidates) > MAX_CANDIDATES:
        evenly_spaced = np.linspace(0, len(candidates) - 1, MAX_CANDIDATES).astype(int)
        candidates = candidates[evenly_spaced]

    def f1_sum(threshold: float) -> float:
        kept = np.where(added.scores >= threshold, added.columns, NO_TAG)
        return overall(kept, targets).f1 + float(per_tag(kept, targets).f1())

    return max(candidates.tolist(), key=f1_sum, default=0.0)
