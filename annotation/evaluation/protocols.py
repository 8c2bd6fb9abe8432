"""The two ways in which tags are scored: five for an image that has none, and two more for one that has some."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from annotation.completion import Choice, Completion
from annotation.neighbours import Bank
from espalier.metrics.tags import hide_tags, per_image, per_tag_in_parts

ANNOTATED, COMPLETED = 5, 2  # tags for each image
MIN_CUT = 1e-3


@dataclass(frozen=True)
class Trial:
    completion: Completion
    truth: np.ndarray  # (Q, T or more): the last columns are tags that no training image had
    count: int  # the tags that each image gets

    def chosen(self, choice: Choice) -> np.ndarray:
        return self.completion.ranked(self.completion.scores(choice), choice, self.count)

    def with_cuts(self, choice: Choice, scores: np.ndarray | None = None) -> Choice:
        """A tag that n of these images would have by its frequency gets the cut that `quota` x n + `bonus` pass."""
        if not choice.quota:
            return choice
        ordered = np.sort((self.completion.scores(choice) if scores is None else scores).T.copy())[:, ::-1]
        places = choice.quota * self.completion.bank.frequencies * len(self.truth) + choice.bonus
        cuts = ordered[np.arange(len(ordered)), places.astype(int).clip(max=len(self.truth) - 1)]
        return choice._replace(cuts=tuple(cuts.clip(MIN_CUT).tolist()))

    def f1(self, choice: Choice, parts: np.ndarray) -> float:
        """With cuts from these very images, which is for validation."""
        scores = self.completion.scores(choice)
        chosen = self.completion.ranked(scores, self.with_cuts(choice, scores), self.count)
        return float(per_tag_in_parts(chosen, self.truth, parts).f1())

    def recall(self, choice: Choice) -> float:
        return float(per_image(self.chosen(choice), self.truth).recall)


def make_trials(
    truth: np.ndarray, tag_count: int, seed: int, complete: Callable[[np.ndarray], Completion]
) -> tuple[Trial, Trial]:
    """For annotation and for completion. `complete` is told the given tags (Q, T), and nothing else of the truth."""
    hidden = hide_tags(truth, seed)
    given = (truth & ~hidden)[:, :tag_count]
    from_nothing = complete(np.zeros_like(given))
    annotated, completed = protocol_counts(from_nothing.bank)
    return Trial(from_nothing, truth, annotated), Trial(complete(given), hidden, completed)


def protocol_counts(bank: Bank) -> tuple[int, int]:
    """The tags that an image gets in annotation and in completion.

    Out of five tags or fewer, any model would give the same five. An image then gets as many as is usual in training.
    """
    image_count, tag_count = bank.tags.shape
    if tag_count > ANNOTATED:
        return ANNOTATED, COMPLETED
    usual = round(bank.tags.nnz / image_count)
    return max(1, min(usual, tag_count - 1)), 1
