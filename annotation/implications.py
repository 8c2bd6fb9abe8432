"""The implications of the training images' concept lattice, such as "jet and runway imply plane".

An implication has a premise of one or two tags, and a conclusion. Its support is the number of images that have all
three, and its confidence is their share of the images that have the premise. Its lift compares the support with what
the network expects of those images, so it holds only what the network does not know.

Shapes count P premises, T tags and Q images.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csr_array

LEAST_IMAGES = 3  # of a premise
MOST_PREMISES = 20_000
LEAST_SCORE = 0.01  # a lower one adds nothing to what is expected
LEAST_EXPECTED = 0.3  # less would change a score by under a tenth, and is not stored
PSEUDO_COUNT = 3  # added to both sides of a lift, so that a few images say little
PAIRS_AT_ONCE = 8192  # of an image and a premise


class Implication(NamedTuple):
    premise: tuple[int, ...]
    conclusion: int
    images: int  # that have the premise
    support: int

    @property
    def confidence(self) -> float:
        return self.support / self.images

    @property
    def safe_confidence(self) -> float:
        """Lower for a premise of few images."""
        return self.support / (self.images + PSEUDO_COUNT)


@dataclass(frozen=True)
class Implications:
    premises: np.ndarray  # (P, 2) A premise of one tag has it twice
    supports: csr_array  # (P, T)
    expected: csr_array  # (P, T) the sum of the network's scores over the premise's images

    @classmethod
    def mine(cls, tags: csr_array, scores: np.ndarray) -> Self:
        """From images' tags (N, T), and their scores (N, T) by a network that was not fitted on them."""
        counts = sparse.triu(tags.T @ tags).tocoo()
        largest = np.argsort(-counts.data, kind="stable")[:MOST_PREMISES]
        largest = largest[counts.data[largest] >= LEAST_IMAGES]
        premises = np.column_stack([counts.row[largest], counts.col[largest]]).astype(np.int64)

        extents = _holding(tags, _incidence(premises, tags.shape[1])).T.tocsr()
        supports = extents @ tags
        expected = extents @ _without_low_scores(scores)
        return cls(premises, supports, expected * ((expected >= LEAST_EXPECTED) + (supports > 0)))

    def log_lifts(self, given: np.ndarray, own: tuple[csr_array, np.ndarray] | None = None) -> np.ndarray:
        """(Q, T) The log of the factor on each score, over all premises that an image's `given` tags (Q, T) hold.

        Args:
            given: Booleans.
            own: The arguments of `mine`, if these are the very images. Each is then taken out of its own premises.
        """
        images, premises = self._premises_of(given).nonzero()
        # Premises that share tags say much the same, so their sum counts for less.
        weights = np.bincount(images, minlength=1).clip(min=1) ** -0.5
        own_parts = own and (own[0], _without_low_scores(own[1]))

        total = np.zeros(given.shape, np.float32)
        for start in range(0, len(images), PAIRS_AT_ONCE):
            rows, own_premises = images[start : start + PAIRS_AT_ONCE], premises[start : start + PAIRS_AT_ONCE]
            supports, expected = self.supports[own_premises], self.expected[own_premises]
            if own_parts:
                supports, expected = supports - own_parts[0][rows], (expected - own_parts[1][rows]).maximum(0)
            lifts = (supports / PSEUDO_COUNT).log1p() - (expected / PSEUDO_COUNT).log1p()
            summing = csr_array((weights[rows], (rows, np.arange(len(rows)))), (len(given), len(rows)))
            total += (summing @ lifts).toarray()
        return total

    def about(self, conclusion: int, tags: np.ndarray) -> list[Implication]:
        """Those with this conclusion whose premise is among the other `tags` (T,) of an image."""
        premises = np.flatnonzero(tags[self.premises].all(1) & (self.premises != conclusion).all(1))
        supports = self._by_conclusion[[conclusion]].toarray()[0]
        return [self._implication(premise, conclusion, supports[premise]) for premise in premises.tolist()]

    def strongest(self, least_confidence: float, least_gain: float) -> list[Implication]:
        """The surest first. Two tags count only if their confidence exceeds that of each alone by `least_gain`."""
        table = self.supports.tocoo()
        is_sure = table.data >= least_confidence * (self._image_counts[table.row] + PSEUDO_COUNT)
        is_sure &= (self.premises[table.row] != table.col[:, None]).all(1)
        sure = list(map(self._implication, table.row[is_sure], table.col[is_sure], table.data[is_sure], strict=True))

        alone = {(*rule.premise, rule.conclusion): rule.confidence for rule in sure if len(rule.premise) == 1}

        def is_new(rule: Implication) -> bool:
            best_alone = max(alone.get((tag, rule.conclusion), 0) for tag in rule.premise)
            return len(rule.premise) == 1 or rule.confidence >= best_alone + least_gain

        return sorted(filter(is_new, sure), key=lambda rule: -rule.safe_confidence)

    def _implication(self, premise: int, conclusion: int, support: float) -> Implication:
        tags = tuple(dict.fromkeys(self.premises[premise].tolist()))
        return Implication(tags, int(conclusion), int(self._image_counts[premise]), int(support))

    def _premises_of(self, given: np.ndarray) -> csr_array:
        return _holding(csr_array(given, dtype=np.float32), self._incidence)

    @cached_property
    def _incidence(self) -> csr_array:
        return _incidence(self.premises, self.supports.shape[1])

    @cached_property
    def _by_conclusion(self) -> csr_array:
        return self.supports.T.tocsr()

    @cached_property
    def _image_counts(self) -> np.ndarray:
        """(P,) All images of a premise have its first tag."""
        return self.supports.max(1).toarray()

    def state_dict(self) -> dict[str, Any]:
        tables = {name: _stored(getattr(self, name)) for name in ("supports", "expected")}
        return {"premises": torch.from_numpy(self.premises)} | tables

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(state["premises"].numpy(), _restored(state["supports"]), _restored(state["expected"]))


def _incidence(premises: np.ndarray, tag_count: int) -> csr_array:
    """(T, P) How often each tag stands in each premise."""
    columns = np.arange(len(premises)).repeat(2)
    return csr_array((np.ones(premises.size, np.float32), (premises.ravel(), columns)), (tag_count, len(premises)))


def _holding(tags: csr_array, incidence: csr_array) -> csr_array:
    """(Q, P) 1 where the image has all tags of the premise."""
    return (tags @ incidence == 2).astype(np.float32)


def _without_low_scores(scores: np.ndarray) -> csr_array:
    return csr_array(np.where(scores >= LEAST_SCORE, scores.clip(max=1), 0), dtype=np.float32)


def _stored(table: csr_array) -> dict[str, Any]:
    return {
        "arrays": [torch.tensor(part) for part in (table.data, table.indices, table.indptr)],
        "shape": list(table.shape),
    }


def _restored(state: dict[str, Any]) -> csr_array:
    table = csr_array(tuple(part.numpy().copy() for part in state["arrays"]), tuple(state["shape"]))
    table.check_format()  # compiled loops will trust these indices
    return table
