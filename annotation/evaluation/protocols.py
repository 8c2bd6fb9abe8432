"""The two protocols by which tags are scored.

In annotation, an image has no tags and gets five. In completion, some of its tags are hidden, the others are given, and
it gets two more.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from annotation.adding import DEFAULT_COUNT, AddedTags, add_tags
from annotation.completion import Choice, Completion
from annotation.neighbours import Bank
from espalier.metrics.tags import hide_tags, hit_counts, per_image, per_tag_in_parts

type ProtocolName = Literal["annotation", "completion"]

ANNOTATION_COUNT = 5
COMPLETION_COUNT = 2
MIN_TAG_THRESHOLD = 1e-3
MIN_IMAGES_FOR_INTERVALS = 30  # with fewer, the bootstrap's intervals are far too narrow


@dataclass(frozen=True)
class Trial:
    """Q images under one protocol, on which any `Choice` can be tried."""

    completion: Completion
    targets: np.ndarray  # (Q, T or more) booleans: the tags to find. Extra columns are tags that the model lacks
    count: int  # how many tags the protocol gives to each image

    def chosen(self, choice: Choice) -> np.ndarray:
        """(Q, count): the tags that the protocol gives."""
        return self.completion.ranked(self.completion.scores(choice), choice, self.count)

    def added_by_default(self, choice: Choice, threshold: float) -> AddedTags:
        """The tags that `predict` adds unless it is told otherwise."""
        return add_tags(self.completion, choice.ranking_by_score(), DEFAULT_COUNT, threshold)

    def with_tag_thresholds(self, choice: Choice, scores: np.ndarray | None = None) -> Choice:
        """Set a threshold for each tag, unless the choice has a quota of 0.

        By its frequency in the bank, a tag is expected on n of these images. Its threshold is the score that
        `quota` * n + `bonus` of them exceed.

        Args:
            choice: Has the quota and the bonus.
            scores: Those of this choice, (Q, T), if the caller already has them.
        """
        if choice.quota == 0:
            return choice
        if scores is None:
            scores = self.completion.scores(choice)
        image_count, tag_count = scores.shape
        descending = np.sort(scores.T.copy())[:, ::-1]  # (T, Q). The copy is contiguous, and so sorts faster
        passing_counts = choice.quota * self.completion.bank.frequencies * image_count + choice.bonus
        ranks = passing_counts.astype(int).clip(max=image_count - 1)
        thresholds = descending[np.arange(tag_count), ranks].clip(MIN_TAG_THRESHOLD)
        return choice._replace(tag_thresholds=tuple(thresholds.tolist()))

    def validation_f1(self, choice: Choice, parts: np.ndarray) -> float:
        """F1 over tags within `parts` (see `random_parts`), with tag thresholds that are set on these very images."""
        scores = self.completion.scores(choice)
        chosen = self.completion.ranked(scores, self.with_tag_thresholds(choice, scores), self.count)
        return float(per_tag_in_parts(chosen, self.targets, parts).f1())

    def recall(self, choice: Choice) -> float:
        """The mean over the images."""
        return float(per_image(self.chosen(choice), self.targets).recall)

    def is_chance(self, choice: Choice, baseline: Choice, standard_errors: float) -> bool:
        """Whether there are enough images to tell, and the gain in recall is under so many standard errors."""
        counts = self.targets.sum(1)
        hits, baseline_hits = (hit_counts(self.chosen(one), self.targets) for one in (choice, baseline))
        gains = (hits - baseline_hits)[counts > 0] / counts[counts > 0]
        return (
            len(gains) >= MIN_IMAGES_FOR_INTERVALS and gains.mean() < standard_errors * gains.std() / len(gains) ** 0.5
        )


def make_trials(
    targets: np.ndarray, tag_count: int, seed: int, complete: Callable[[np.ndarray], Completion]
) -> dict[ProtocolName, Trial]:
    """Put the same images under both protocols.

    Args:
        targets: (Q, T or more) booleans: all tags of the images.
        tag_count: T, the number of tags that the model knows.
        seed: Decides which tags are hidden.
        complete: Gets the given tags (Q, T), and nothing else of the targets.
    """
    hidden = hide_tags(targets, seed)
    given = (targets & ~hidden)[:, :tag_count]
    without_tags = complete(np.zeros_like(given))
    with_some_tags = complete(given)
    counts = tags_per_image(without_tags.bank)
    return {
        "annotation": Trial(without_tags, targets, counts["annotation"]),
        "completion": Trial(with_some_tags, hidden, counts["completion"]),
    }


def tags_per_image(bank: Bank) -> dict[ProtocolName, int]:
    """How many tags each protocol gives to an image.

    Out of five tags or fewer, every model would give all. Annotation then gives as many as the bank's images have on
    average, but never all, and completion gives one.
    """
    image_count, tag_count = bank.tags.shape
    if tag_count > ANNOTATION_COUNT:
        return {"annotation": ANNOTATION_COUNT, "completion": COMPLETION_COUNT}
    average = round(bank.tags.nnz / image_count)
    return {"annotation": max(1, min(average, tag_count - 1)), "completion": 1}
