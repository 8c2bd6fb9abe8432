"""From one image's candidates to the objects that a prediction lists."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from espalier.predictions import DetectedObject
from espalier.settings.validation import Fraction, Settings
from rcnn_context.explanation import explain
from rcnn_context.fitted import FittedRescorers
from rcnn_context.rescorer import Cued
from rcnn_context.rescoring_settings import RescorerChoice, RescorerName

SCORE_DECIMALS = 4
BOX_DECIMALS = 1


class RescorerOptions(Settings):
    rescorer: RescorerChoice | None  # None: the one that the run used
    threshold: Fraction | None
    explain: bool


def rescored_objects(
    rescorers: FittedRescorers, name: RescorerName, prepared: Cued, labels: Sequence[str], explains: bool
) -> list[tuple[float, DetectedObject]]:
    """Every candidate, the best first, with its exact new score. One that is dropped has -inf there, and shows 0."""
    boxes, old_scores, classes, _ = prepared.candidates
    rescore = partial(rescorers.scores, name)
    scores = rescore(prepared)
    explanations = {}
    if explains and name != "input":
        explanations = explain(prepared, rescorers.confidences(old_scores), rescore, labels)

    objects = []
    for row in np.argsort(-scores, kind="stable").tolist():
        shown_score = round(scores[row].item(), SCORE_DECIMALS) if scores[row] > -np.inf else 0.0
        found = DetectedObject(
            label=labels[classes[row]], score=shown_score, box=boxes[row].round(BOX_DECIMALS).tolist()
        )
        if row in explanations:
            found["explanation"] = explanations[row]
        objects.append((scores[row].item(), found))
    return objects
