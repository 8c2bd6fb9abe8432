"""Drawing an image with its tags, and with their explanation if there is one."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from annotation.diagram import INK_COLOUR, draw_hasse
from annotation.explanation import Explanation
from espalier.predictions import Tag
from espalier.vision.drawing import fitted, font
from espalier.vision.images import DecodedImage

# In pixels:
PHOTO_WIDTH = 480
PHOTO_HEIGHT = 320
LINE_HEIGHT = 22
TEXT_SIZE = 16
MARGIN = 8

DRAWN_NEIGHBOURS = 8  # those with the largest votes. More make a diagram that nobody can read


def draw_tags(image: DecodedImage, tags: Sequence[Tag], explanation: Explanation | None = None) -> Image.Image:
    """The image above its tags. An explanation adds a list of neighbours, and their Hasse diagram at the side."""
    lines = [_describe(tag) for tag in tags]
    diagram = Image.new("RGB", (0, 0))
    if explanation:
        neighbours = explanation["neighbours"]
        drawn = neighbours[:DRAWN_NEIGHBOURS]
        lines += ["", f"{len(drawn)} of {len(neighbours)} neighbours, with their share of the vote:"]
        for number, neighbour in enumerate(drawn, start=1):
            lines.append(f"{number}. {neighbour['share']:.0%}  {', '.join(neighbour['tags'])}")
        diagram = draw_hasse([explanation["first_tags"], *(neighbour["tags"] for neighbour in drawn)])

    photo = fitted(Image.fromarray(image.pixels), (PHOTO_WIDTH, PHOTO_HEIGHT))
    text_height = LINE_HEIGHT * (len(lines) + 1)
    height = max(photo.height + text_height, diagram.height)
    canvas = Image.new("RGB", (PHOTO_WIDTH + diagram.width, height), "white")
    canvas.paste(photo)
    pen = ImageDraw.Draw(canvas)
    for number, line in enumerate(lines):
        top = photo.height + LINE_HEIGHT * (number + 0.5)
        pen.text((MARGIN, top), line, INK_COLOUR, font(TEXT_SIZE))
    canvas.paste(diagram, (PHOTO_WIDTH, 0))
    return canvas


def _describe(tag: Tag) -> str:
    if tag["given"]:
        return f"{tag['tag']}  (given)"
    return f"{tag['tag']}  {tag['score']:.2f}"
