"""Example images for the report, with the tags that `predict` adds by default."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from annotation.adding import given_tags
from annotation.drawing import PHOTO_WIDTH, draw_tags
from annotation.evaluation.protocols import Trial
from annotation.explanation import Explainer
from annotation.fitted import FittedCompletion
from espalier.metrics.tags import NO_TAG, hit_counts
from espalier.records import Records
from espalier.report.sections import Gallery, best_and_worst
from espalier.vision.images import read_image

EXPLAINED_IMAGES = 2


def annotation_galleries(
    trial: Trial, fitted: FittedCompletion, records: Records, labels: Sequence[str]
) -> list[Gallery]:
    """The best and the worst results for images without given tags."""
    added = trial.added_by_default(fitted.choice("annotation"), fitted.thresholds["annotation"])
    added_counts = (added.columns != NO_TAG).sum(1)
    target_counts = trial.targets.sum(1)
    # Each image's F1, but for the 1: of two images without a mistake, it puts the one with more tags first.
    qualities = 2 * hit_counts(added.columns, trial.targets) / (added_counts + target_counts + 1)

    def show(row: int) -> tuple[Image.Image, str]:
        drawing = draw_tags(read_image(records.path(row), PHOTO_WIDTH), added.tags_of(row, labels))
        return drawing, f"{records[row].file}. True tags: {', '.join(_names(trial.targets[row], labels))}"

    return best_and_worst("images", qualities, show)


def completion_gallery(
    trial: Trial, fitted: FittedCompletion, records: Records, labels: Sequence[str], bank_root: str | None
) -> Gallery:
    """A few images with given and hidden tags, each with its explanation."""
    choice = fitted.choice("completion")
    added = trial.added_by_default(choice, fitted.thresholds["completion"])
    explainer = Explainer(trial.completion, choice, added, labels, fitted.implications)
    rows_with_hidden_tags = np.flatnonzero(trial.targets.any(1)).tolist()

    examples = []
    for row in _evenly_spaced(rows_with_hidden_tags, EXPLAINED_IMAGES):
        given = given_tags(_names(trial.completion.evidence.given[row], labels))
        image = read_image(records.path(row), PHOTO_WIDTH)
        drawing = draw_tags(image, given + added.tags_of(row, labels), explainer.explain(row), bank_root)
        examples.append((drawing, f"{records[row].file}. Hidden: {', '.join(_names(trial.targets[row], labels))}"))
    return Gallery("Completions, explained", examples, "wide")


def _names(has_tag: np.ndarray, labels: Sequence[str]) -> list[str]:
    return [labels[tag] for tag in np.flatnonzero(has_tag).tolist()]


def _evenly_spaced(rows: list[int], count: int) -> list[int]:
    """The middle one of each of `count` equal stretches."""
    first = len(rows) // (2 * count)
    step = max(1, len(rows) // count)
    return rows[first::step][:count]
