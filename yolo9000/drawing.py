"""Drawing objects and labels on an image, with their paths in the tree."""

from collections.abc import Sequence

from PIL import Image

from espalier.predictions import DetectedObject, Label
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage

DRAWN_LEVELS = 3  # of a path. WordNet's upper levels would cover the image
MOST_PATHS = 4  # with more objects, only their labels are drawn


def draw_objects(image: DecodedImage, objects: Sequence[DetectedObject], classes: Sequence[str]) -> Image.Image:
    marks = []
    for detected in objects:
        lines = [f"{detected['label']} {detected['score']:.2f}"]
        if len(detected["path"]) > 1 and len(objects) <= MOST_PATHS:
            lines.append(_caption(detected["path"]))
        marks.append(CaptionedBox(detected["box"], detected["label"], lines))
    return draw_boxes(image, marks, classes)


def draw_image_label(image: DecodedImage, path: Sequence[Label]) -> Image.Image:
    whole_image = (0, 0, *image.size)
    return draw_boxes(image, [CaptionedBox(whole_image, path[-1]["label"], [_caption(path)])])


def _caption(path: Sequence[Label]) -> str:
    return " > ".join(f"{step['label']} {step['probability']:.0%}" for step in path[-DRAWN_LEVELS:])
