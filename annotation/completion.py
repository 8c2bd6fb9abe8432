"""The steps of the method: from a network's scores and a bank of tagged images to the final ranking of tags.

Shapes count Q images to be tagged, T tags, k neighbours of an image, and D features.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from annotation.neighbours import NO_NEIGHBOUR, Bank, Neighbours
from annotation.relatedness import READINGS, Reading, Terms, relate_all

MIN_RELATIVE_SIMILARITY = 0.5  # a neighbour must exceed this share of the nearest one's similarity
MIN_SUPPORT = 0.01
MAX_LOG_LIFT = 5
TIE_BREAK = 1e-9  # times a tag's frequency
ARTICLE_TERMS = Terms(alpha=0.25, beta=0.25, gamma=0.5, sigma=0.1, tau=1.0)
# The fields of `Choice` for which `model.completion` has a list of values.
TUNED_FIELDS = ("neighbours", "first_tags", "reading", "fusion", "sharpness", "trust", "implications", "quota", "bonus")


class Choice(NamedTuple):
    """The settings of completion that validation picks.

    Attributes:
        neighbours: The most neighbours that vote.
        first_tags: The tags that stand for the image in its lattice, beside the given ones. A number takes so many of
            the network's likeliest tags for the whole image. "regions" takes the likeliest tag of each region.
        reading: How the lattice relates two images: see `relatedness.relate`. With None, no lattice is used.
        fusion: The weight of the neighbours' support in a score. The network has the rest.
        sharpness: The power to which a neighbour's similarity is raised in its vote.
        trust: The power to which its relatedness is raised.
        quota: With `bonus`, it sets `tag_thresholds`: see `Trial.with_tag_thresholds`. At 0 there are none.
        bonus: See `quota`.
        implications: The power of the factor by which the implications of the given tags change a score.
        tag_thresholds: One for each tag, or none at all. They change the ranking: see `Completion.ranked`.
    """

    neighbours: int
    first_tags: int | Literal["regions"]
    reading: Reading | None
    fusion: float
    sharpness: float = 1.0
    trust: float = 1.0
    quota: float = 0.0
    bonus: int = 0
    tag_thresholds: tuple[float, ...] = ()
    implications: float = 0.0

    def ranking_by_score(self) -> Choice:
        """The same choice without thresholds for each tag, so that the likeliest tags rank first."""
        return self._replace(tag_thresholds=())

    def state_dict(self) -> dict[str, Any]:
        return {
            "neighbours": self.neighbours,
            "first_tags": self.first_tags,
            "reading": self.reading,
            "fusion": self.fusion,
            "sharpness": self.sharpness,
            "trust": self.trust,
            "quota": self.quota,
            "bonus": self.bonus,
            "cuts": self.tag_thresholds,
            "implications": self.implications,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Choice:
        return cls(
            neighbours=state["neighbours"],
            first_tags=state["first_tags"],
            reading=state["reading"],
            fusion=state["fusion"],
            sharpness=state["sharpness"],
            trust=state["trust"],
            quota=state["quota"],
            bonus=state["bonus"],
            tag_thresholds=tuple(state["cuts"]),
            implications=state["implications"],
        )


class Evidence(NamedTuple):
    """What is known of the images to be tagged."""

    features: Tensor  # (Q, D), of the kind that the bank was fitted on
    network: np.ndarray  # (Q, T) the network's score for each tag, from 0 to 1
    given: np.ndarray  # (Q, T) booleans: the tags that the images already have
    regions: np.ndarray | None = None  # (Q, T) booleans: the likeliest tag of each region
    identities: Tensor | None = None  # (Q,) keeps an image from being its own neighbour: see `Bank.nearest`
    log_lifts: np.ndarray | None = None  # (Q, T) from `Implications.log_lifts`


class Completion:
    """Completes the tags of some images. It keeps the results of the slow steps, so that many choices can be tried.

    Args:
        bank: The tagged images among which neighbours are found.
        evidence: Of the images to be tagged.
        most_neighbours: The most that any `Choice` will ask for.
        terms: The constants of the relatedness of two concepts.
    """

    def __init__(self, bank: Bank, evidence: Evidence, most_neighbours: int, terms: Terms = ARTICLE_TERMS) -> None:
        self.bank = bank
        self.evidence = evidence
        self.terms = terms
        self.network_scores = np.where(evidence.given, 0, evidence.network).astype(np.float32)
        self.most_neighbours = most_neighbours
        self._relatedness: dict[tuple[int, int | str], np.ndarray] = {}

    @cached_property
    def nearest(self) -> Neighbours:
        evidence = self.evidence
        return _without_far_ones(self.bank.nearest(evidence.features, self.most_neighbours, evidence.identities))

    def first_tags(self, choice: Choice) -> np.ndarray:
        """(Q, T) booleans: the tags that stand for each image in its lattice. The article calls them W0."""
        first_tags = self.evidence.given.copy()
        if choice.first_tags != "regions":
            likeliest = _top_columns(self.network_scores, choice.first_tags)
            np.put_along_axis(first_tags, likeliest, True, axis=1)
        elif self.evidence.regions is not None:
            first_tags |= self.evidence.regions
        return first_tags

    def neighbours(self, choice: Choice) -> Neighbours:
        """(Q, k) each. The place of a neighbour that is too far holds `NO_NEIGHBOUR` and a similarity of 0."""
        count = choice.neighbours
        return Neighbours(self.nearest.rows[:, :count], self.nearest.similarities[:, :count])

    def relatedness(self, choice: Choice) -> np.ndarray:
        """(Q, k): how closely the lattice relates each image to each of its neighbours. Without a lattice it is 1."""
        rows = self.neighbours(choice).rows
        if choice.reading is None:
            return np.ones(rows.shape)
        key = (choice.neighbours, choice.first_tags)
        if key not in self._relatedness:
            self._relatedness[key] = relate_all(self.first_tags(choice), rows, self.bank.tags, self.terms)
        return self._relatedness[key][READINGS.index(choice.reading)]

    def votes(self, choice: Choice) -> np.ndarray:
        """(Q, k): the weight that each neighbour gives to each of its tags."""
        rows, similarities = self.neighbours(choice)
        # Dividing by the nearest one's similarity leaves the support as it is, and keeps high powers from underflowing.
        relative_similarities = similarities / similarities[:, :1].clip(1e-12)
        votes = relative_similarities**choice.sharpness * self.relatedness(choice) ** choice.trust
        votes[rows == NO_NEIGHBOUR] = 0  # their similarity is 0, but 0 to the power 0 is 1
        return votes.astype(np.float32)

    def support(self, choice: Choice) -> np.ndarray:
        """(Q, T): each tag's share of the votes for tags that were not given. Tiny shares are dropped."""
        rows = self.neighbours(choice).rows
        image_count, neighbour_count = rows.shape
        bank_rows = rows.ravel().clip(0)  # an empty place votes with weight 0, so any row can stand for it
        starts = np.arange(image_count + 1) * neighbour_count
        votes = csr_array((self.votes(choice).ravel(), bank_rows, starts), shape=(image_count, len(self.bank.points)))

        support = (votes @ self.bank.tags).toarray()
        support *= ~self.evidence.given
        support /= support.sum(1, keepdims=True).clip(1e-30)
        return support * (support > MIN_SUPPORT)

    def neighbours_part(self, choice: Choice) -> np.ndarray:
        """(Q, T): what the neighbours add to the scores. Support is scaled to have the sum of the network's scores."""
        network_total = self.network_scores.sum(1, keepdims=True)
        return np.float32(choice.fusion) * network_total * self.support(choice)

    def network_part(self, choice: Choice) -> np.ndarray:
        """(Q, T): what the network adds to the scores, in the light of the implications."""
        scores = self.network_scores
        if choice.implications and self.evidence.log_lifts is not None:
            factors = np.exp(np.float32(choice.implications) * self.evidence.log_lifts.clip(max=MAX_LOG_LIFT))
            scores = (scores * factors).clip(max=1)
        return np.float32(1 - choice.fusion) * scores

    def scores(self, choice: Choice) -> np.ndarray:
        """(Q, T): the final score of each tag, which is 0 for a given one."""
        network_part = self.network_part(choice)
        if choice.fusion == 0:
            return network_part
        return network_part + self.neighbours_part(choice)

    def ranked(self, scores: np.ndarray, choice: Choice, count: int) -> np.ndarray:
        """The best tags of each image.

        Tags rank by score, and of equals the more frequent comes first. Given tags come after all others.

        With `choice.tag_thresholds` they rank by (score / threshold - 1) / frequency. That serves metrics which are
        means over tags, where one image weighs more for a rare tag than for a frequent one. Tags above their threshold
        rank first. Below it, frequent tags tend to rank before rare ones, since a miss costs them less.

        Args:
            scores: (Q, T), from `scores`.
            choice: The one that gave them.
            count: How many tags each image gets, if there are so many.

        Returns:
            Columns of `scores`, (Q, count), best first.
        """
        frequencies = self.bank.frequencies.astype(np.float32)
        if choice.tag_thresholds:
            thresholds = np.array(choice.tag_thresholds, np.float32)
            priorities = (scores / thresholds - 1) / frequencies
        else:
            priorities = scores + TIE_BREAK * frequencies
        np.copyto(priorities, -np.inf, where=self.evidence.given)
        return _top_columns(priorities, count)


def _without_far_ones(neighbours: Neighbours) -> Neighbours:
    rows, similarities = neighbours
    nearest_similarities = similarities[:, :1].clip(0)
    is_near = similarities > MIN_RELATIVE_SIMILARITY * nearest_similarities
    return Neighbours(np.where(is_near, rows, NO_NEIGHBOUR), np.where(is_near, similarities, 0))


def _top_columns(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's largest values, largest first."""
    return torch.from_numpy(values).topk(min(count, values.shape[1])).indices.numpy()
