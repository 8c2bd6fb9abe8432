"""Drawing an image with its tags, and with their explanation if there is one."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from annotation.diagram import INK_COLOUR, draw_hasse
from annotation.explanation import Explanation
from espalier.errors import UserError
from espalier.predictions import Tag
from espalier.vision.drawing import fitted, font
from espalier.vision.images import DecodedImage, read_image

# In pixels:
PHOTO_WIDTH = 480
PHOTO_HEIGHT = 320
LINE_HEIGHT = 22
TEXT_SIZE = 16
MARGIN = 8
LETTER_WIDTH = 9
THUMBNAIL_SIZE = (104, 68)

DRAWN_NEIGHBOURS = 8  # those with the largest votes. More make a diagram that nobody can read
LEGEND = (
    "A dot is a group of photos with the tags that they share.",
    'Below a dot: the photos that start there. "this" is yours, and the numbers are its neighbours.',
    "Above a dot: a tag that all photos from there downwards have.",
    "Orange: the groups that hold your photo, by its given tags and the network's first guesses.",
)


def draw_tags(
    image: DecodedImage, tags: Sequence[Tag], explanation: Explanation | None = None, bank_root: str | None = None
) -> Image.Image:
    """The image above its tags. An explanation adds the neighbours, and their Hasse diagram at the side.

    Args:
        image: The photo.
        tags: Its given and added tags.
        explanation: Of the added ones.
        bank_root: The folder of the training photos. A neighbour that is not found there gets no thumbnail.
    """
    sentences = [f"Unlikely: {tag['doubt']}" for tag in tags if "doubt" in tag]
    sentences += [reason["sentence"] for reason in explanation["implications"]] if explanation else []
    photo = fitted(Image.fromarray(image.pixels), (PHOTO_WIDTH, PHOTO_HEIGHT))
    parts = [photo, _text([*map(_describe, tags), *sentences], PHOTO_WIDTH)]
    if not explanation:
        return _joined(parts, axis=1)

    neighbours = explanation["neighbours"]
    drawn = neighbours[:DRAWN_NEIGHBOURS]
    parts.append(_text([f"{len(drawn)} of {len(neighbours)} neighbours, with their share of the vote:"], PHOTO_WIDTH))
    for number, neighbour in enumerate(drawn, start=1):
        caption = f"{number}. {neighbour['share']:.0%}  {', '.join(neighbour['tags'])}"
        row = [_thumbnail(bank_root, neighbour["image"]), _text([caption], PHOTO_WIDTH - THUMBNAIL_SIZE[0])]
        parts.append(_joined(row, axis=0))
    diagram = draw_hasse([explanation["first_tags"], *(neighbour["tags"] for neighbour in drawn)])
    legend = _text(LEGEND, max(diagram.width, PHOTO_WIDTH))
    return _joined([_joined(parts, axis=1), _joined([diagram, legend], axis=1)], axis=0)


def _describe(tag: Tag) -> str:
    if tag["given"]:
        return f"{tag['tag']}  (given)"
    return f"{tag['tag']}  {tag['score']:.2f}"


def _thumbnail(root: str | None, file: str) -> Image.Image:
    width, height = THUMBNAIL_SIZE
    canvas = Image.new("RGB", THUMBNAIL_SIZE, "white")
    if root is not None:
        with suppress(UserError):
            pixels = read_image(Path(root, file), width).pixels
            canvas.paste(fitted(Image.fromarray(pixels), (width - MARGIN, height - MARGIN // 2)), (MARGIN, 0))
    return canvas


def _text(paragraphs: Sequence[str], width: int) -> Image.Image:
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, (width - MARGIN) // LETTER_WIDTH)]
    canvas = Image.new("RGB", (width, LINE_HEIGHT * len(lines) + 2 * MARGIN), "white")
    pen = ImageDraw.Draw(canvas)
    for number, line in enumerate(lines):
        pen.text((MARGIN, MARGIN + LINE_HEIGHT * number), line, INK_COLOUR, font(TEXT_SIZE))
    return canvas


def _joined(parts: Sequence[Image.Image], axis: int) -> Image.Image:
    """Side by side for the axis 0, and one below the other for 1."""
    sizes = np.array([part.size for part in parts])
    corners = np.zeros_like(sizes)
    corners[:, axis] = sizes[:, axis].cumsum() - sizes[:, axis]
    canvas = Image.new("RGB", tuple((corners + sizes).max(0).tolist()), "white")
    for part, corner in zip(parts, corners.tolist(), strict=True):
        canvas.paste(part, corner)
    return canvas
