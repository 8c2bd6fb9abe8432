"""Small pictures of single mistakes, and whole images with every hit and miss."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from espalier.errors import UserError
from espalier.records import Records
from espalier.vision.colours import colours_of
from espalier.vision.drawing import CaptionedBox, draw_outline, fitted
from espalier.vision.images import DecodedImage, image_size, read_image
from espalier.vision.transforms import GREY

CLOSE_UP_SIDE = 192
SURROUNDINGS = 1.8  # a close-up is so many times as wide as its subject
SMALLEST_VIEW = 48  # the side of what a close-up shows, in pixels of the image
BOX_LEGEND = "A dashed box is a label, and a solid one is a prediction. Each class has its own colour."


def image_or_blank(records: Records, row: int, boxes: np.ndarray, side: int) -> DecodedImage:
    """Result files can be scored without images. Where one cannot be read, a grey one stands in."""
    with suppress(UserError):
        return read_image(records.path(row), side)
    size = records.sizes[row] if records.sizes[row].all() else boxes[:, 2:].max(0, initial=1).astype(int)
    columns, rows = (min(side, size.max()) * size // size.max()).clip(1)
    return DecodedImage(np.full((rows, columns, 3), GREY, np.uint8), tuple(size.tolist()))


def close_up(records: Records, row: int, marks: Sequence[CaptionedBox], classes: Sequence[str]) -> Image.Image:
    """A square part of an image, around the marks that have a caption. The others are thin. No caption is drawn."""
    subjects = np.array([mark.box for mark in marks if mark.lines])
    low, high = subjects[:, :2].min(0), subjects[:, 2:].max(0)
    span = max(SURROUNDINGS * (high - low).max(), SMALLEST_VIEW)
    shorter_side = min(image_size(records.path(row)) or (span,))
    image = image_or_blank(records, row, subjects, side=1 + int(CLOSE_UP_SIDE * shorter_side / span))

    span = min(span, max(image.size))
    spare = np.array(image.size) - span  # below 0 where the image is narrower than the view, and is centred in it
    start = np.where(spare > 0, np.minimum(((low + high - span) / 2).clip(0), spare), spare / 2)
    scale = np.array(image.pixels.shape[1::-1]) / image.size
    corners = np.concatenate([np.floor(start * scale), np.ceil((start + span) * scale)])
    picture = Image.fromarray(image.pixels).crop(tuple(corners)).resize((CLOSE_UP_SIDE, CLOSE_UP_SIDE))

    colours = colours_of((mark.label for mark in marks), classes)
    for mark in sorted(marks, key=lambda mark: (bool(mark.lines), mark.is_dashed)):
        in_view = (np.reshape(mark.box, (2, 2)) * scale - corners[:2]) / (corners[2:] - corners[:2])
        x1, y1, x2, y2 = np.sort(in_view * CLOSE_UP_SIDE, axis=0).ravel().tolist()
        draw_outline(picture, (x1, y1, x2, y2), colours[mark.label], 3 if mark.lines else 1, mark.is_dashed)
    return picture


def thumbnail(path: Path) -> Image.Image:
    image = read_image(path, CLOSE_UP_SIDE)
    return fitted(Image.fromarray(image.pixels), (CLOSE_UP_SIDE, CLOSE_UP_SIDE))
