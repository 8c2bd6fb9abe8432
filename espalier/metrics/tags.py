"""Figures for tags. `truth` is (images, tags) of booleans; `chosen` is (images, k) of tags or `NO_TAG`.

Where there are `weights` (draws, images), each figure comes once for each draw.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

NO_TAG = -1
HIDDEN_SHARE = 0.4
MOST_PARTS = 20


class PerTag(NamedTuple):
    """For each tag that some image has. One that is never chosen has precision 0."""

    precision: np.ndarray
    recall: np.ndarray

    def f1(self) -> np.ndarray:
        """Of the two means, as in the literature on Corel5k. It is not the mean of each tag's F1."""
        return harmonic_mean(self.precision.mean(-1), self.recall.mean(-1))


class PerImage(NamedTuple):
    precision: np.ndarray
    recall: np.ndarray
    coverage: np.ndarray  # the share of images with a hit


class Overall(NamedTuple):
    """Over all pairs of an image and a tag."""

    precision: float
    recall: float
    f1: float


def harmonic_mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return 2 * first * second / np.maximum(first + second, 1e-12)


def per_tag(chosen: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> PerTag:
    hits, guesses, counts = _totals(chosen, truth, np.ones(len(truth)) if weights is None else weights)
    return PerTag(hits / np.maximum(guesses, 1e-12), hits / counts)


def per_tag_in_parts(chosen: np.ndarray, truth: np.ndarray, parts: np.ndarray) -> PerTag:
    """Each tag's mean over the parts (count, images) that have it: what it would score in a test of that size."""
    hits, guesses, counts = _totals(chosen, truth, parts)
    return PerTag(*((hits / np.maximum(total, 1)).sum(0) / (counts > 0).sum(0) for total in (guesses, counts)))


def random_parts(images: int, size: int, seed: int, rounds: int = 8) -> np.ndarray:
    """(count, images) of 0 and 1: in each round, the images dealt out into parts of about this size."""
    count, rng = min(MOST_PARTS, max(1, round(images / size))), np.random.default_rng(seed)
    return np.vstack([np.eye(count)[:, rng.permutation(images) % count] for _ in range(rounds)])


def _totals(chosen: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Of hits, guesses and true cases, for each tag that some image has."""
    rows, ranks = np.nonzero(chosen != NO_TAG)
    tags = chosen[rows, ranks]
    is_hit, occurs = truth[rows, tags], truth.any(0)
    places = (rows[is_hit], tags[is_hit]), (rows, tags), np.divmod(np.flatnonzero(truth), truth.shape[1])
    return [(weights @ csr_array((np.ones(len(at[0])), at), truth.shape))[..., occurs] for at in places]


def hit_counts(chosen: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each image."""
    return (np.take_along_axis(truth, chosen, 1) & (chosen != NO_TAG)).sum(1)


def overall(chosen: np.ndarray, truth: np.ndarray) -> Overall:
    hits = hit_counts(chosen, truth).sum()
    precision = hits / max(1, np.count_nonzero(chosen != NO_TAG))
    recall = hits / max(1, np.count_nonzero(truth))
    return Overall(float(precision), float(recall), float(harmonic_mean(precision, recall)))


def per_image(chosen: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> PerImage:
    """Means over the images that have a tag. Precision is over all k places."""
    counts, hits = np.count_nonzero(truth, 1), hit_counts(chosen, truth)
    weights = (1.0 if weights is None else weights) * (counts > 0)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-12)
    return PerImage(weights @ hits / chosen.shape[1], weights @ (hits / np.maximum(counts, 1)), weights @ (hits > 0))


def roc_auc(scores: np.ndarray, truth: np.ndarray) -> float:
    """The mean over the tags that some images have and others lack."""
    positives = truth.sum(0)
    pairs = positives * (len(truth) - positives)
    wins = (rankdata(scores, axis=0) * truth).sum(0) - positives * (positives + 1) / 2
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if pairs.any() else 0.5


def mean_average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """For each tag that some image has, over the ranking of the images."""
    scores, truth = scores[:, truth.any(0)], truth[:, truth.any(0)]
    places = rankdata(-scores, "max", axis=0)
    among_positives = rankdata(np.where(truth, -scores, np.inf), "max", axis=0)
    return float(np.mean((among_positives / places * truth).sum(0) / truth.sum(0)))


def hide_tags(truth: np.ndarray, seed: int) -> np.ndarray:
    """The completion protocol: which round(0.4 n) of each image's n tags are hidden. None if n is 1."""
    rows, tags = truth.nonzero()
    order = np.lexsort((np.random.default_rng(seed).random(len(rows)), rows))
    is_hidden = np.arange(len(rows)) - np.searchsorted(rows, rows) < np.round(HIDDEN_SHARE * truth.sum(1))[rows]
    hidden = np.zeros_like(truth)
    hidden[rows[is_hidden], tags[order][is_hidden]] = True
    return hidden


def bootstrap_weights(images: int, seed: int, draws: int = 1000) -> np.ndarray:
    """The Bayesian bootstrap (Rubin, 1981). Resampling would drop rare tags' only images, and so shift the mean."""
    return np.random.default_rng(seed).exponential(size=(draws, images))
