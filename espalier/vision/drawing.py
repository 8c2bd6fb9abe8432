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
MOST_ASPECT = 16  # a thinner image gets a margin, which leaves room for captions and survives shrinking


class Mark(NamedTuple):
    box: Sequence[float]  # x1, y1, x2, y2 in pixels of the image
    label: str  # sets the colour
    lines: Sequence[str]


def draw_marks(decoded: DecodedImage, marks: Iterable[Mark]) -> Image.Image:
    """The first mark ends up on top."""
    image = Image.fromarray(decoded.pixels)
    if not MIN_SIDE <= max(image.size) <= MAX_SIDE:
        side = MIN_SIDE if max(image.size) < MIN_SIDE else MAX_SIDE
        image = fitted(image, (side, side))
    scale_x = image.width / decoded.size[0]
    scale_y = image.height / decoded.size[1]
    image = _with_margin(image)
    text_size = max(image.size) // 42
    letters, pen, pad = font(text_size), ImageDraw.Draw(image), text_size // 4
    placed = []
    for mark in reversed(list(marks)):
        x1, x2 = sorted(x * scale_x for x in mark.box[0::2])
        y1, y2 = sorted(y * scale_y for y in mark.box[1::2])
        placed.append((mark, (x1, y1, x2, y2)))
    for mark, box in placed:
        pen.rectangle(box, outline=_colour(mark.label), width=pad if mark.lines else 1)
    for mark, (x1, y1, _, _) in placed:  # after all outlines, so that none crosses a caption
        colour, text = _colour(mark.label), "\n".join(mark.lines)
        if not text:
            continue
        _, _, text_width, text_height = pen.multiline_textbbox((pad, pad), text, letters, spacing=pad)
        left = max(0, min(x1, image.width - text_width - pad))
        top = max(0, y1 - text_height - pad)
        pen.rectangle((left, top, left + text_width + pad, top + text_height + pad), fill=colour)
        pen.multiline_text((left + pad, top + pad), text, "black", letters, spacing=pad)
    return image


def fitted(image: Image.Image, frame: tuple[int, int]) -> Image.Image:
    """As large as fits the frame. Unlike with Pillow's `thumbnail` and `contain`, no side shrinks to nothing."""
    scale = min(frame[0] / image.width, frame[1] / image.height)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def _with_margin(image: Image.Image) -> Image.Image:
    least_side = max(image.size) // MOST_ASPECT
    if min(image.size) >= least_side:
        return image
    canvas = Image.new("RGB", (max(image.width, least_side), max(image.height, least_side)), "white")
    canvas.paste(image)
    return canvas


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font stops at Latin-1. Matplotlib ships one that covers most alphabets.
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def _colour(label: str) -> tuple[int, ...]:
    hue = zlib.crc32(label.encode()) / 2**32
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.55, 1))
