"""Metrics for tags. The functions here take:

- `targets`, (images, tags) of booleans: the tags that each image really has.
- `predicted`, (images, k) of tag indices: those that a model gave each image. `NO_TAG` fills the unused places.
- `scores`, (images, tags): how sure a model is of each tag.
- `weights`, (draws, images), from `bootstrap_weights`: with these, each result gains a first axis of draws.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

NO_TAG = -1
HIDDEN_SHARE = 0.4  # of an image's tags, in the completion protocol
MOST_PARTS = 20  # that `random_parts` deals the images into


class PerTag(NamedTuple):
    """One value for each tag that some image has. A tag that is never predicted has precision 0."""

    precision: np.ndarray
    recall: np.ndarray

    def f1(self) -> np.ndarray:
        """The F1 of the mean precision and the mean recall, as in the papers on Corel5k. It is not the mean F1."""
        return harmonic_mean(self.precision.mean(-1), self.recall.mean(-1))


class PerImage(NamedTuple):
    """Means over the images that have a tag."""

    precision: np.ndarray  # over all k places, whether or not they are used
    recall: np.ndarray
    coverage: np.ndarray  # the share of images with at least one right tag


class Overall(NamedTuple):
    """Micro averages: over all pairs of an image and a tag."""

    precision: float
    recall: float
    f1: float


class _TagCounts(NamedTuple):
    """Weighted numbers of images, for each tag that some image has."""

    hits: np.ndarray  # that have the tag, and were given it
    predictions: np.ndarray  # that were given it
    positives: np.ndarray  # that have it


def harmonic_mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """It is 0 where both are 0."""
    return 2 * first * second / np.maximum(first + second, 1e-12)


def per_tag(predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> PerTag:
    if weights is None:
        weights = np.ones(len(targets))
    counts = _tag_counts(predicted, targets, weights)
    return PerTag(precision=counts.hits / np.maximum(counts.predictions, 1e-12), recall=counts.hits / counts.positives)


def per_tag_in_parts(predicted: np.ndarray, targets: np.ndarray, parts: np.ndarray) -> PerTag:
    """What each tag would score in a smaller test: its mean over those of the `random_parts` in which it occurs."""
    counts = _tag_counts(predicted, targets, parts)
    precision = counts.hits / np.maximum(counts.predictions, 1)
    recall = counts.hits / np.maximum(counts.positives, 1)
    parts_with_tag = (counts.positives > 0).sum(0)
    return PerTag(precision.sum(0) / parts_with_tag, recall.sum(0) / parts_with_tag)


def random_parts(images: int, size: int, seed: int, rounds: int = 8) -> np.ndarray:
    """Deal a number of images out into parts of about this size, anew in each round.

    Returns:
        (parts of all rounds, images), with 1 where a part holds an image and 0 elsewhere.
    """
    part_count = min(MOST_PARTS, max(1, round(images / size)))
    rng = np.random.default_rng(seed)
    memberships = []
    for _ in range(rounds):
        part_of_image = rng.permutation(images) % part_count
        memberships.append(np.eye(part_count)[:, part_of_image])
    return np.vstack(memberships)


def _tag_counts(predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> _TagCounts:
    occurs = targets.any(0)

    def count(images: np.ndarray, tags: np.ndarray) -> np.ndarray:
        pairs = csr_array((np.ones(len(images)), (images, tags)), targets.shape)
        return (weights @ pairs)[..., occurs]

    images, places = np.nonzero(predicted != NO_TAG)
    tags = predicted[images, places]
    is_hit = targets[images, tags]
    true_images, true_tags = np.divmod(np.flatnonzero(targets), targets.shape[1])  # faster than `np.nonzero`
    return _TagCounts(
        hits=count(images[is_hit], tags[is_hit]),
        predictions=count(images, tags),
        positives=count(true_images, true_tags),
    )


def hit_counts(predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(images,) How many of each image's predicted tags are right."""
    is_hit = np.take_along_axis(targets, predicted, 1) & (predicted != NO_TAG)
    return is_hit.sum(1)


def overall(predicted: np.ndarray, targets: np.ndarray) -> Overall:
    hits = hit_counts(predicted, targets).sum()
    precision = hits / max(1, np.count_nonzero(predicted != NO_TAG))
    recall = hits / max(1, np.count_nonzero(targets))
    return Overall(float(precision), float(recall), float(harmonic_mean(precision, recall)))


def per_image(predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> PerImage:
    if weights is None:
        weights = np.ones(len(targets))
    tag_counts = np.count_nonzero(targets, 1)
    hits = hit_counts(predicted, targets)

    shares = weights * (tag_counts > 0)  # an image without tags does not count
    shares /= np.maximum(shares.sum(-1, keepdims=True), 1e-12)
    return PerImage(
        precision=shares @ hits / predicted.shape[1],
        recall=shares @ (hits / np.maximum(tag_counts, 1)),
        coverage=shares @ (hits > 0),
    )


def roc_auc(scores: np.ndarray, targets: np.ndarray) -> float:
    """The area under the ROC curve, as a mean over the tags that some images have and others lack.

    For a tag, it is the share of all pairs of a positive and a negative image in which the positive scores higher.
    """
    positives = targets.sum(0)
    pairs = positives * (len(targets) - positives)
    has_pairs = pairs > 0
    if not has_pairs.any():
        return 0.5
    rank_sums = (rankdata(scores, axis=0) * targets).sum(0)
    ordered_pairs = rank_sums - positives * (positives + 1) / 2  # the U of Mann and Whitney
    return float(np.mean(ordered_pairs[has_pairs] / pairs[has_pairs]))


def mean_average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean(average_precisions(scores, targets)))


def average_precisions(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each tag that some image has, the average precision of its ranking of the images."""
    occurs = targets.any(0)
    scores = scores[:, occurs]
    targets = targets[:, occurs]

    ranks = rankdata(-scores, "max", axis=0)
    ranks_among_positives = rankdata(np.where(targets, -scores, np.inf), "max", axis=0)
    precision = ranks_among_positives / ranks
    return (precision * targets).sum(0) / targets.sum(0)


def hide_tags(targets: np.ndarray, seed: int) -> np.ndarray:
    """Choose the tags that the completion protocol hides: round(0.4 n) of each image's n, so none if n is 1.

    Returns:
        (images, tags), true for the hidden ones.
    """
    images, tags = targets.nonzero()
    random_keys = np.random.default_rng(seed).random(len(images))
    shuffled_tags = tags[np.lexsort((random_keys, images))]  # within each image

    place_in_image = np.arange(len(images)) - np.searchsorted(images, images)
    hidden_counts = np.round(HIDDEN_SHARE * targets.sum(1))
    is_hidden = place_in_image < hidden_counts[images]

    hidden = np.zeros_like(targets)
    hidden[images[is_hidden], shuffled_tags[is_hidden]] = True
    return hidden


def bootstrap_weights(images: int, seed: int, draws: int = 1000) -> np.ndarray:
    """(draws, images) Random weights of the Bayesian bootstrap (Rubin, 1981).

    The usual bootstrap resamples the images. That would often drop a rare tag's only image, and so shift the mean.
    """
    return np.random.default_rng(seed).exponential(size=(draws, images))
