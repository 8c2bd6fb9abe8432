"""Boxes and captions drawn on a picture."""

import colorsys
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from espalier.pictures import Picture

MIN_SIDE = 480  # smaller pictures are enlarged, so that captions do not bury them


class Mark(NamedTuple):
    box: Sequence[float]  # x1, y1, x2, y2 in pixels of the picture
    label: str  # sets the colour
    lines: Sequence[str]


def draw_marks(picture: Picture, marks: Iterable[Mark]) -> Image.Image:
    """The first mark ends up on top."""
    image = Image.fromarray(picture.pixels)
    if max(image.size) < MIN_SIDE:
        width, height = (max(1, side * MIN_SIDE // max(image.size)) for side in image.size)
        image = image.resize((width, height))
    scale = image.width / picture.size[0]
    text_size = max(image.size) // 42
    letters, pen, pad = font(text_size), ImageDraw.Draw(image), text_size // 4
    placed = [(mark, [value * scale for value in mark.box]) for mark in reversed(list(marks))]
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


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font stops at Latin-1. Matplotlib ships one that covers most alphabets.
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def _colour(label: str) -> tuple[int, ...]:
    hue = zlib.crc32(label.encode()) / 2**32
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.55, 1))
