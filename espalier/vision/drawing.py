"""Boxes and captions drawn on an image."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from espalier.vision.colours import colours_of
from espalier.vision.images import DecodedImage

MIN_SIDE = 480  # smaller images are enlarged, so that captions do not bury them
MAX_SIDE = 16_384  # JPEG cannot hold much more
MAX_ASPECT = 16  # a thinner image gets a margin, which leaves room for captions and survives shrinking
TEXT_LINES_PER_SIDE = 42  # sets the size of the text, from the image's longer side
MOST_CAPTIONS = 500  # more would not fit
DASH_WIDTHS = 3  # a dash is so many times as long as its line is wide

type Corners = tuple[float, float, float, float]


class CaptionedBox(NamedTuple):
    """A box to draw."""

    box: Sequence[float]  # x1, y1, x2, y2 in pixels of the image
    label: str  # sets the colour
    lines: Sequence[str]  # of the caption. A box without one gets a thin outline
    is_dashed: bool = False
    caption_colour: str | None = None  # by default, that of the box


def draw_boxes(decoded: DecodedImage, marks: Iterable[CaptionedBox], classes: Sequence[str] = ()) -> Image.Image:
    """A copy of the image with the boxes and their captions.

    Args:
        decoded: The image.
        marks: The first ones end up on top, and have the first choice of a place for their captions.
        classes: All labels that the model has, so that each keeps its colour from image to image.
    """
    image = _in_drawable_size(Image.fromarray(decoded.pixels))
    scale_x = image.width / decoded.size[0]
    scale_y = image.height / decoded.size[1]
    image = _with_margin(image)
    text_size = max(image.size) // TEXT_LINES_PER_SIDE

    marks = list(marks)
    boxes = [_scaled_box(mark.box, scale_x, scale_y) for mark in marks]
    colours = colours_of((mark.label for mark in marks), classes)
    pen = ImageDraw.Draw(image)
    for mark, box in zip(marks[::-1], boxes[::-1], strict=True):
        draw_outline(image, box, colours[mark.label], text_size // 5 if mark.lines else 1, mark.is_dashed)

    captions = _Captions(pen, image.size, text_size)  # after all outlines, so that none crosses a caption
    captioned = [(mark, box) for mark, box in zip(marks, boxes, strict=True) if mark.lines]
    for mark, box in captioned[:MOST_CAPTIONS]:
        captions.add(mark.lines, box, mark.caption_colour or colours[mark.label])
    return image


def draw_outline(image: Image.Image, box: Corners, colour: str, width: int, is_dashed: bool = False) -> None:
    pen = ImageDraw.Draw(image)
    x1, y1, x2, y2 = np.clip(box, -width, max(image.size) + width).tolist()
    if not is_dashed:
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=width)
        return
    for start, end in pairwise([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)]):
        dash_count = 1 + int(math.dist(start, end) / (2 * DASH_WIDTHS * max(2, width)))
        for dash in np.linspace(start, end, 2 * dash_count).reshape(-1, 4).tolist():
            pen.line(dash, colour, width)


def _scaled_box(box: Sequence[float], scale_x: float, scale_y: float) -> Corners:
    """With its corners in order, as Pillow demands."""
    x1, x2 = sorted(x * scale_x for x in box[0::2])
    y1, y2 = sorted(y * scale_y for y in box[1::2])
    return x1, y1, x2, y2


class _Captions:
    """Draws each caption at an edge of its box where it covers no other. One that fits nowhere is left out."""

    def __init__(self, pen: ImageDraw.ImageDraw, image_size: tuple[int, int], text_size: int) -> None:
        self.pen = pen
        self.image_size = np.array(image_size)
        self.font = font(text_size)
        self.padding = text_size // 5
        self.taken = np.zeros((0, 4))

    def add(self, lines: Sequence[str], box: Corners, colour: str) -> None:
        """If all lines do not fit, the first alone may."""
        padding = self.padding
        for text in dict.fromkeys(["\n".join(lines), lines[0]]):
            _, _, width, height = self.pen.multiline_textbbox((padding, padding), text, self.font, spacing=padding)
            if place := self._free_place(box, width + padding, height + padding):
                left, top, _, _ = place
                self.pen.rectangle(place, fill=colour)
                self.pen.multiline_text((left + padding, top + padding), text, "black", self.font, spacing=padding)
                self.taken = np.vstack([self.taken, place])
                return

    def _free_place(self, box: Corners, width: float, height: float) -> list[float] | None:
        x1, y1, x2, y2 = box
        size = np.array([width, height])
        wanted = [(left, top) for left in (x1, x2 - width) for top in (y1 - height, y2, y1, y2 - height)]
        for corner in np.minimum(wanted, self.image_size - size).clip(0):
            collides = (corner <= self.taken[:, 2:]) & (corner + size >= self.taken[:, :2])
            if not collides.all(1).any():
                return [*corner, *(corner + size)]
        return None


def fitted(image: Image.Image, frame: tuple[int, int]) -> Image.Image:
    """The image, as large as fits a frame of this width and height.

    Unlike with Pillow's `thumbnail` and `contain`, no side shrinks to nothing.
    """
    scale = min(frame[0] / image.width, frame[1] / image.height)
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    return image.resize((width, height))


def _in_drawable_size(image: Image.Image) -> Image.Image:
    if max(image.size) < MIN_SIDE:
        return fitted(image, (MIN_SIDE, MIN_SIDE))
    if max(image.size) > MAX_SIDE:
        return fitted(image, (MAX_SIDE, MAX_SIDE))
    return image


def _with_margin(image: Image.Image) -> Image.Image:
    shortest_side = max(image.size) // MAX_ASPECT
    if min(image.size) >= shortest_side:
        return image
    canvas = Image.new("RGB", (max(image.width, shortest_side), max(image.height, shortest_side)), "white")
    canvas.paste(image)
    return canvas


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font stops at Latin-1. Matplotlib ships one that covers most alphabets.
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
