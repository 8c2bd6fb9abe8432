"""Which tags `predict` adds to an image: of the best few, those whose scores reach a threshold."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from annotation.completion import Choice, Completion
from espalier.loading.tag_cells import distinct_tags, plain_tag
from espalier.loading.tag_levels import Lineages
from espalier.metrics.tags import NO_TAG
from espalier.predictions import Tag

DEFAULT_COUNT = 5  # the most tags that are added to an image
SCORE_DECIMALS = 4


class AddedTags(NamedTuple):
    columns: np.ndarray  # (Q, count) tags, best first. A place that stays empty holds `NO_TAG`
    scores: np.ndarray  # (Q, count), rounded as users see them

    def columns_of(self, image: int) -> list[int]:
        return [column for column in self.columns[image].tolist() if column != NO_TAG]

    def tags_of(self, image: int, labels: Sequence[str]) -> list[Tag]:
        """As `predictions.json` holds them. `labels` are the names of the columns."""
        places = zip(self.columns[image].tolist(), self.scores[image].tolist(), strict=True)
        return [{"tag": labels[column], "score": score, "given": False} for column, score in places if column != NO_TAG]


def add_tags(completion: Completion, choice: Choice, count: int, threshold: float) -> AddedTags:
    """Up to `count` tags for each image. A tag of score 0 is never added, and given tags have that score."""
    all_scores = completion.scores(choice)
    ranked = completion.ranked(all_scores, choice, count)
    scores = np.take_along_axis(all_scores, ranked, axis=1)
    scores = scores.astype(float).clip(max=1).round(SCORE_DECIMALS)  # the threshold applies to what users see
    is_added = (scores >= threshold) & (scores > 0)
    return AddedTags(np.where(is_added, ranked, NO_TAG), scores)


def given_tags(tags: Iterable[str]) -> list[Tag]:
    """The tags that an image already has, as `predictions.json` holds them."""
    return [{"tag": tag, "score": 1.0, "given": True} for tag in distinct_tags(tags)]


def joined(given: list[Tag], added: list[Tag], lineages: Lineages) -> list[Tag]:
    """An image's tags, each once. An added tag brings its ancestors, with its own score."""
    tags = {plain_tag(tag["tag"]): tag for tag in given}
    for tag in added:
        tags.setdefault(plain_tag(tag["tag"]), tag)
    for tag in added:
        for ancestor in lineages.get(plain_tag(tag["tag"]), ()):
            tags.setdefault(plain_tag(ancestor), {"tag": ancestor, "score": tag["score"], "given": False})
    return list(tags.values())
