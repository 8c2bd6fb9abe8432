"""The implications in words: why a tag was added, and why a given one is unlikely."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from annotation.fitted import FittedCompletion
from annotation.implications import Implication, Implications

LEAST_CONFIDENCE = 0.25  # of an implication that is given as a reason
# A given tag is doubted if the photo does not look like it, and it hardly ever goes with the photo's other tags:
DOUBTED_SCORE = 0.02
LEAST_IMAGES = 10  # of the tag, and of the premise
MOST_SUPPORT = 1  # which may be the photo itself


class Reason(TypedDict):
    premise: list[str]
    tag: str
    support: int
    confidence: float
    sentence: str


def reason_for(tag: int, given: np.ndarray, implications: Implications, labels: Sequence[str]) -> Reason | None:
    """The surest implication from an image's `given` tags (T,) to this tag."""
    rule = max(implications.about(tag, given), key=lambda rule: rule.safe_confidence, default=None)
    if rule is None or rule.confidence < LEAST_CONFIDENCE:
        return None
    return Reason(
        premise=[labels[column] for column in rule.premise],
        tag=labels[tag],
        support=rule.support,
        confidence=round(rule.confidence, 3),
        sentence=sentence(rule, labels),
    )


def doubts(
    given: np.ndarray, scores: np.ndarray, fitted: FittedCompletion, labels: Sequence[str]
) -> dict[tuple[int, int], str]:
    """A sentence for each unlikely tag among the `given` (Q, T), by image and tag. `scores` are of the images alone."""
    if not fitted.implications:
        return {}
    is_known_well = fitted.bank.frequencies * len(fitted.bank.files) > LEAST_IMAGES - 0.5
    sentences = {}
    for image, tag in np.argwhere(given & (scores < DOUBTED_SCORE) & is_known_well).tolist():
        rules = fitted.implications.about(tag, given[image])
        against = [rule for rule in rules if rule.support <= MOST_SUPPORT and rule.images >= LEAST_IMAGES]
        if against:
            sentences[image, tag] = sentence(max(against, key=lambda rule: rule.images), labels)
    return sentences


def sentence(rule: Implication, labels: Sequence[str]) -> str:
    premise = " and ".join(labels[tag] for tag in rule.premise)
    outcome = {0: "none has", 1: "one has"}.get(rule.support, f"{rule.support:,} have")
    return f"Of {rule.images:,} training photos with {premise}, {outcome} {labels[rule.conclusion]}."
