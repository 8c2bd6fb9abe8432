"""Example images for the report."""

from collections.abc import Sequence

import numpy as np

from annotation.adding import added_by_default
from annotation.completion import Choice
from annotation.evaluation.protocols import Trial
from annotation.explanation import added_tags, draw_tags, explanations
from espalier.metrics.tags import NO_TAG, hit_counts
from espalier.records import Records
from espalier.report.sections import Gallery, best_and_worst
from espalier.vision.images import read_image

SIDE = 480
EXPLAINED = 2


def annotation_galleries(
    trial: Trial, choice: Choice, threshold: float, records: Records, tags: Sequence[str]
) -> list[Gallery]:
    """The tags that `predict` adds by default."""
    columns, scores = added_by_default(trial, choice, threshold)
    added = added_tags(columns, scores, tags)
    # F1, except that of two images without a mistake the one with more tags comes first.
    merits = 2 * hit_counts(columns, trial.truth) / ((columns != NO_TAG).sum(1) + trial.truth.sum(1) + 1)

    def show(row: int) -> tuple:
        drawn = draw_tags(read_image(records.path(row), SIDE), {"tags": added[row]})
        truth = ", ".join(tags[tag] for tag in np.flatnonzero(trial.truth[row]).tolist())
        return drawn, f"{records[row].file}. Truth: {truth}"

    return best_and_worst("images", merits, show)


def completion_gallery(
    trial: Trial, choice: Choice, threshold: float, records: Records, tags: Sequence[str]
) -> Gallery:
    added = added_tags(*added_by_default(trial, choice, threshold), tags)
    why, rows = explanations(trial.completion, choice, tags, added), np.flatnonzero(trial.truth.any(1))
    shown = []
    for row in rows[len(rows) // (2 * EXPLAINED) :: max(1, len(rows) // EXPLAINED)][:EXPLAINED].tolist():
        given = [
            {"tag": tags[tag], "given": True} for tag in np.flatnonzero(trial.completion.evidence.given[row]).tolist()
        ]
        prediction = {"tags": given + added[row], "explanation": why[row]}
        hidden = ", ".join(tags[tag] for tag in np.flatnonzero(trial.truth[row]).tolist())
        shown.append(
            (draw_tags(read_image(records.path(row), SIDE), prediction), f"{records[row].file}. Hidden: {hidden}")
        )
    return Gallery("Completions, explained", shown, wide=True)
