"""From a network's scores and a bank of tagged images to the final tags. Q images, T tags, k neighbours."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from annotation.neighbours import Bank, Neighbours
from annotation.relatedness import READINGS, Reading, Terms, relate_all

MIN_SIMILARITY = 0.5  # of the nearest neighbour's
MIN_SUPPORT = 0.01
ARTICLE_TERMS = Terms(0.25, 0.25, 0.5, 0.1, 1.0)


class Choice(NamedTuple):
    """The settings that validation picks."""

    neighbours: int
    first_tags: int | Literal["regions"]  # the network's likeliest so many for the whole image, or one a region
    reading: Reading | None  # None: no lattice
    fusion: float  # the weight of the neighbours' support against the network
    sharpness: float = 1.0  # the power of a neighbour's similarity
    trust: float = 1.0  # the power of its relatedness
    quota: float = 0.0  # see `Trial.with_cuts`. 0: the likeliest tags come first
    bonus: int = 0
    cuts: tuple[float, ...] = ()  # the score at which each tag is worth giving


class Evidence(NamedTuple):
    """What is known of the images."""

    features: Tensor  # (Q, D)
    network: np.ndarray  # (Q, T) probabilities
    given: np.ndarray  # (Q, T) the tags that they already have
    regions: np.ndarray | None = None  # (Q, T) the likeliest tag of each region
    identities: Tensor | None = None  # (Q,) see `Bank.nearest`


class Completion:
    """The steps of the method for some images. The slow ones are kept, so that many choices can be tried."""

    def __init__(self, bank: Bank, evidence: Evidence, most_neighbours: int, terms: Terms = ARTICLE_TERMS) -> None:
        self.bank, self.evidence, self.terms = bank, evidence, terms
        self.network = np.where(evidence.given, 0, evidence.network).astype(np.float32)
        rows, similarities = bank.nearest(evidence.features, most_neighbours, evidence.identities)
        is_near = similarities > MIN_SIMILARITY * similarities[:, :1].clip(0)
        self.nearest = Neighbours(np.where(is_near, rows, -1), np.where(is_near, similarities, 0))
        self._related: dict[tuple[int, int | str], np.ndarray] = {}

    def first_tags(self, choice: Choice) -> np.ndarray:
        """W0, (Q, T): the image's row in its formal context."""
        first = self.evidence.given.copy()
        if choice.first_tags != "regions":
            np.put_along_axis(first, best_tags(self.network, choice.first_tags), True, 1)
        elif self.evidence.regions is not None:
            first |= self.evidence.regions
        return first

    def neighbours(self, choice: Choice) -> Neighbours:
        """A row is -1, and its similarity 0, once they are too far."""
        return Neighbours(*(table[:, : choice.neighbours] for table in self.nearest))

    def relatedness(self, choice: Choice) -> np.ndarray:
        """(Q, k)"""
        rows, key = self.neighbours(choice).rows, (choice.neighbours, choice.first_tags)
        if choice.reading is None:
            return np.ones(rows.shape)
        if key not in self._related:
            self._related[key] = relate_all(self.first_tags(choice), rows, self.bank.tags, self.terms)
        return self._related[key][READINGS.index(choice.reading)]

    def votes(self, choice: Choice) -> np.ndarray:
        """(Q, k): what each neighbour gives to each of its tags."""
        similarities = self.neighbours(choice).similarities
        relative = similarities / similarities[:, :1].clip(1e-12)  # the same support, and no underflow
        return (relative**choice.sharpness * self.relatedness(choice) ** choice.trust).astype(np.float32)

    def support(self, choice: Choice) -> np.ndarray:
        """(Q, T): each tag's share of the votes for tags that were not given."""
        rows, votes = self.neighbours(choice).rows, self.votes(choice)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        ballots = csr_array((votes.ravel(), rows.ravel().clip(0), starts), (len(rows), len(self.bank.points)))
        support = (ballots @ self.bank.tags).toarray()
        support *= ~self.evidence.given
        support /= support.sum(1, keepdims=True).clip(1e-30)
        return support * (support > MIN_SUPPORT)

    def neighbours_part(self, choice: Choice) -> np.ndarray:
        """(Q, T): their share of the scores. Support is scaled to the network's sum, which for a softmax is 1."""
        return np.float32(choice.fusion) * self.network.sum(1, keepdims=True) * self.support(choice)

    def scores(self, choice: Choice) -> np.ndarray:
        """(Q, T), and 0 for given tags."""
        own = np.float32(1 - choice.fusion) * self.network
        return own + self.neighbours_part(choice) if choice.fusion else own

    def ranked(self, scores: np.ndarray, choice: Choice, count: int) -> np.ndarray:
        """(Q, count) tags, best first. Given ones come after all others, and of equals the commoner comes first.

        With cuts, a tag is worth what it adds to the means over tags: a rare one gains more by a hit, and loses more
        by a miss. Places that no tag earns therefore go to common ones.
        """
        frequencies = self.bank.frequencies.astype(np.float32)
        merit = (
            (scores / np.array(choice.cuts, np.float32) - 1) / frequencies
            if choice.cuts
            else scores + 1e-9 * frequencies
        )
        np.copyto(merit, -np.inf, where=self.evidence.given)
        return best_tags(merit, count)


def best_tags(merit: np.ndarray, count: int) -> np.ndarray:
    return torch.from_numpy(merit).topk(min(count, merit.shape[1])).indices.numpy()
