"""The two ways in which tags are scored: five for a picture that has none, and two more for one that has some."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from annotation.completion import Choice, Completion
from espalier.metrics.tags import hide_tags, per_picture, per_tag

ANNOTATED, COMPLETED = 5, 2  # tags for each picture


@dataclass(frozen=True)
class Trial:
    completion: Completion
    truth: np.ndarray  # (Q, T or more): the last columns are tags that no training picture had

    def chosen(self, choice: Choice, count: int) -> np.ndarray:
        return self.completion.ranked(self.completion.scores(choice), choice, count)

    def f1(self, choice: Choice, part_size: int) -> float:
        """The mean over parts of about this size. How far rare tags should be favoured depends on a set's size."""
        chosen, parts = self.chosen(choice, ANNOTATED), max(1, round(len(self.truth) / part_size))
        return float(np.mean([per_tag(chosen[part::parts], self.truth[part::parts]).f1() for part in range(parts)]))

    def recall(self, choice: Choice) -> float:
        return float(per_picture(self.chosen(choice, COMPLETED), self.truth).recall)


def make_trials(
    truth: np.ndarray, tag_count: int, seed: int, complete: Callable[[np.ndarray], Completion]
) -> tuple[Trial, Trial]:
    """For annotation and for completion. `complete` is told the given tags (Q, T), and nothing else of the truth."""
    hidden = hide_tags(truth, seed)
    given = (truth & ~hidden)[:, :tag_count]
    return Trial(complete(np.zeros_like(given)), truth), Trial(complete(given), hidden)
