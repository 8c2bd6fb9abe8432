"""Why a rescorer changed a score: the other boxes without which it would have given another.

It works for every rescorer, because it only asks for the scores again, with one box left out at a time.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from espalier.predictions import Cause, DetectedObject, Explanation
from espalier.records import Candidates
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage
from rcnn_context.relations import relation_words
from rcnn_context.rescorer import Cued

SUSPECTS = 16  # the boxes of an image that score highest, before or after
LEAST_CHANGE = 0.05  # of a score that is explained
LEAST_EFFECT = 0.02  # of a box that is named
MOST_CAUSES = 3
DRAWN_CHANGES = "AB"  # their letters. More would hide each other
OUTLINED_SCORE = 0.3


def explain(
    cued: Cued, confidences: np.ndarray, rescore: Callable[[Cued], np.ndarray], labels: Sequence[str]
) -> dict[int, Explanation]:
    """An explanation for each of one image's N candidates whose score has changed, by its row.

    Args:
        cued: The candidates.
        confidences: (N,) Their scores before, from 0 to 1.
        rescore: Gives the new scores.
        labels: The names of the classes.
    """
    boxes, _, classes, _ = cued.candidates
    scores = rescore(cued).clip(0)
    suspects = np.argsort(-np.maximum(scores, confidences), kind="stable")[:SUSPECTS]
    effects = scores - _scores_without_each(cued, suspects, rescore, scores)

    explanations = {}
    for row in np.flatnonzero(np.abs(scores - confidences) >= LEAST_CHANGE).tolist():
        strongest = np.argsort(-np.abs(effects[:, row]), kind="stable")[:MOST_CAUSES]
        causes = [
            Cause(
                label=labels[classes[other]],
                box=boxes[other].round(1).tolist(),
                relation=relation_words(boxes[row], boxes[other]),
                effect=round(effect, 3),
            )
            for other, effect in zip(suspects[strongest], effects[strongest, row].tolist(), strict=True)
            if abs(effect) >= LEAST_EFFECT
        ]
        explanations[row] = Explanation(score_before=round(confidences[row].item(), 4), causes=causes)
    return explanations


def _scores_without_each(
    cued: Cued, suspects: np.ndarray, rescore: Callable[[Cued], np.ndarray], scores: np.ndarray
) -> np.ndarray:
    """(suspects, N) Each copy of the image lacks one suspect, whose own entry is its score in `scores`."""
    boxes, old_scores, classes, _ = cued.candidates
    copies, rows = np.nonzero(suspects[:, None] != np.arange(len(scores)))
    table = np.tile(scores, (len(suspects), 1))
    if len(rows):
        starts = np.searchsorted(copies, np.arange(len(suspects) + 1))
        candidates = Candidates(boxes[rows], old_scores[rows], classes[rows], starts)
        table[copies, rows] = rescore(Cued(candidates, cued.cues[rows])).clip(0)
    return table


def draw_explanations(image: DecodedImage, objects: Sequence[DetectedObject], labels: Sequence[str]) -> Image.Image:
    """The largest changes that other boxes caused, with those boxes dashed. The other objects get a thin outline."""
    caused = [found for found in objects if "explanation" in found and found["explanation"]["causes"]]
    caused.sort(key=lambda found: -abs(found["explanation"]["causes"][0]["effect"]))
    marks = []
    for letter, found in zip(DRAWN_CHANGES, caused, strict=False):
        explanation = found["explanation"]
        caption = f"{letter}: {found['label']} {explanation['score_before']:.2f} → {found['score']:.2f}"
        marks.append(CaptionedBox(found["box"], found["label"], [caption]))
        for cause in explanation["causes"]:
            caption = f"{cause['label']} {cause['relation']} {letter}: {cause['effect']:+.2f}"
            marks.append(CaptionedBox(cause["box"], cause["label"], [caption], is_dashed=True))
    marks += [CaptionedBox(found["box"], found["label"], []) for found in objects if found["score"] >= OUTLINED_SCORE]
    return draw_boxes(image, marks, labels)
