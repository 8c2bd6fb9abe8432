"""The report's images. Each shows all its candidates, and below that the ones that the rescorer chose."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from espalier.metrics.detection import DetectionEvaluator
from espalier.records import Detections, Record
from espalier.report.sections import Gallery, best_and_worst
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage, read_record_image
from espalier.vision.transforms import GREY

SIDE = 480  # the longer one of a drawing


def layout_galleries(evaluator: DetectionEvaluator, scores: np.ndarray, threshold: float) -> list[Gallery]:
    """The images on which the rescorer did best and worst.

    Args:
        evaluator: Holds the images and their candidates.
        scores: (M,) the rescorer's score of each candidate.
        threshold: A candidate that scores above this is chosen.
    """
    records = evaluator.ground_truth
    rescored = evaluator.detections._replace(scores=scores)

    def show(row: int) -> tuple[Image.Image, str]:
        record = records[row]
        candidates = rescored.of(row)
        image = _image_or_blank(records.root, record, candidates.boxes)
        return _draw_layout(image, candidates, threshold, evaluator.classes), _caption(record, len(candidates.boxes))

    is_chosen = scores > threshold
    image_scores = evaluator.score(is_chosen.astype(float)).per_image()
    return best_and_worst("images", image_scores, show)


def captioned_mark(box: Sequence[float], label: str, score: float) -> CaptionedBox:
    return CaptionedBox(box, label, [f"{label} {score:.2f}"])


def _image_or_blank(root: Path, record: Record, boxes: np.ndarray) -> DecodedImage:
    """Rescoring needs no image files. Where one is missing, a grey image of its shape stands in."""
    if (root / record.file).is_file():
        return read_record_image(root, record, SIDE)
    if all(record.size):
        width, height = record.size
    else:
        width, height = boxes[:, 2:].max(0, initial=1).astype(int).tolist()
    longer_side = max(width, height)
    rows = max(1, SIDE * height // longer_side)
    columns = max(1, SIDE * width // longer_side)
    return DecodedImage(np.full((rows, columns, 3), GREY, np.uint8), (width, height))


def _draw_layout(image: DecodedImage, candidates: Detections, threshold: float, classes: Sequence[str]) -> Image.Image:
    outlines = []
    chosen_marks = []
    for box, score, class_index in zip(*candidates, strict=True):
        label = classes[class_index]
        outlines.append(CaptionedBox(box.tolist(), label, []))
        if score > threshold:
            chosen_marks.append(captioned_mark(box.tolist(), label, score))

    lower = draw_boxes(image, chosen_marks)
    lower.thumbnail((SIDE, SIDE))
    upper = draw_boxes(image, outlines).resize(lower.size)

    stacked = Image.new("RGB", (lower.width, 2 * lower.height))
    stacked.paste(upper)
    stacked.paste(lower, (0, upper.height))
    return stacked


def _caption(record: Record, candidate_count: int) -> str:
    labels = sorted(box.label for box in record.boxes if not box.ignore)
    objects = ", ".join(labels) or "nothing"
    return f"{record.file}: all {candidate_count} candidates, and below them the chosen layout. Ground truth: {objects}"
