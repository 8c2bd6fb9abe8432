"""Boxes and captions drawn on an image."""

import colorsys
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from espalier.vision.images import DecodedImage

MIN_SIDE = 480  # smaller images are enlarged, so that captions do not bury them
MAX_SIDE = 16_384  # JPEG cannot hold much more
MAX_ASPECT = 16  # a thinner image gets a margin, which leaves room for captions and survives shrinking
TEXT_LINES_PER_SIDE = 42  # sets the size of the text, from the image's longer side


class CaptionedBox(NamedTuple):
    """A box to draw."""

    box: Sequence[float]  # x1, y1, x2, y2 in pixels of the image
    label: str  # sets the colour
    lines: Sequence[str]  # of the caption. A box without one gets a thin outline


def draw_boxes(decoded: DecodedImage, marks: Iterable[CaptionedBox]) -> Image.Image:
    """A copy of the image with the boxes and their captions. The first mark ends up on top."""
    image = _in_drawable_size(Image.fromarray(decoded.pixels))
    scale_x = image.width / decoded.size[0]
    scale_y = image.height / decoded.size[1]
    image = _with_margin(image)
    text_size = max(image.size) // TEXT_LINES_PER_SIDE
    line_width = text_size // 4

    marks = list(marks)[::-1]
    boxes = [_scaled_box(mark.box, scale_x, scale_y) for mark in marks]
    pen = ImageDraw.Draw(image)
    for mark, box in zip(marks, boxes, strict=True):
        pen.rectangle(box, outline=_colour(mark.label), width=line_width if mark.lines else 1)
    for mark, box in zip(marks, boxes, strict=True):  # after all outlines, so that none crosses a caption
        _draw_caption(pen, mark, box[:2], text_size, image.width)
    return image


def _scaled_box(box: Sequence[float], scale_x: float, scale_y: float) -> tuple[float, float, float, float]:
    """With its corners in order, as Pillow demands."""
    x1, x2 = sorted(x * scale_x for x in box[0::2])
    y1, y2 = sorted(y * scale_y for y in box[1::2])
    return x1, y1, x2, y2


def _draw_caption(
    pen: ImageDraw.ImageDraw, mark: CaptionedBox, corner: tuple[float, float], text_size: int, image_width: int
) -> None:
    """Above the box's top left corner, or as near to that as the image allows."""
    text = "\n".join(mark.lines)
    if not text:
        return
    padding = text_size // 4
    _, _, text_width, text_height = pen.multiline_textbbox((padding, padding), text, font(text_size), spacing=padding)
    x, y = corner
    left = max(0, min(x, image_width - text_width - padding))
    top = max(0, y - text_height - padding)
    pen.rectangle((left, top, left + text_width + padding, top + text_height + padding), fill=_colour(mark.label))
    pen.multiline_text((left + padding, top + padding), text, "black", font(text_size), spacing=padding)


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


def _colour(label: str) -> tuple[int, ...]:
    """A light colour, which is the same for a label in every run."""
    hue = zlib.crc32(label.encode()) / 2**32
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.55, 1))
