"""Example pictures for the report."""

from collections.abc import Sequence

import numpy as np

from annotation.completion import Choice
from annotation.explanation import added_tags, draw_tags, explanations
from annotation.protocols import ANNOTATED, COMPLETED, Trial
from espalier.pictures import read_picture
from espalier.records import Records
from espalier.report.sections import Gallery, best_and_worst

SIDE = 480
EXPLAINED = 2


def annotation_galleries(trial: Trial, choice: Choice, records: Records, tags: Sequence[str]) -> list[Gallery]:
    """The likeliest tags, as `predict.py` gives them."""
    choice = choice._replace(cuts=())
    added = added_tags(trial.completion, choice, tags, ANNOTATED)
    hits = np.take_along_axis(trial.truth, trial.chosen(choice, ANNOTATED), 1).sum(1)

    def show(row: int) -> tuple:
        drawn = draw_tags(
            read_picture(records.path(row), SIDE), {"tags": [one | {"given": False} for one in added[row]]}
        )
        return drawn, f"{records[row].file}. Truth: {', '.join(records[row].labels)}"

    return best_and_worst("pictures", hits / (trial.truth.sum(1) + 1), show)


def completion_gallery(trial: Trial, choice: Choice, records: Records, tags: Sequence[str]) -> Gallery:
    added = added_tags(trial.completion, choice, tags, COMPLETED)
    why, rows = explanations(trial.completion, choice, tags, added), np.flatnonzero(trial.truth.any(1))
    shown = []
    for row in rows[len(rows) // (2 * EXPLAINED) :: max(1, len(rows) // EXPLAINED)][:EXPLAINED].tolist():
        given = [
            {"tag": tags[tag], "given": True} for tag in np.flatnonzero(trial.completion.evidence.given[row]).tolist()
        ]
        prediction = {"tags": given + [one | {"given": False} for one in added[row]], "explanation": why[row]}
        hidden = ", ".join(tags[tag] for tag in np.flatnonzero(trial.truth[row]).tolist())
        shown.append(
            (draw_tags(read_picture(records.path(row), SIDE), prediction), f"{records[row].file}. Hidden: {hidden}")
        )
    return Gallery("Completions, explained", shown, wide=True)
