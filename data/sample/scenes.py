"""Scenes in which things keep typical company: a rider above a horse, a ball beside a dog, boats at sea."""

import random
from typing import NamedTuple

from PIL import Image, ImageColor, ImageDraw

from espalier.records import Box

from .things import LOOKS, kinds_of

WIDTH, HEIGHT = 192, 144
_OVERSAMPLING = 2  # Pillow draws without anti-aliasing
SKIES = {"day": "#9fd0f0", "sunset": "#f0b48c", "overcast": "#c3c8cf"}


class Place(NamedTuple):
    ground: str  # its colour
    classes: tuple[str, ...]  # the box classes that occur there. One that is listed twice is twice as common


PLACES = {
    "meadow": Place("#84b858", ("horse", "horse", "dog", "tree", "bird", "house")),
    "street": Place("#a09c98", ("car", "car", "house", "person", "dog", "tree")),
    "sea": Place("#4a90c2", ("boat", "boat", "bird")),
    "beach": Place("#dfc892", ("person", "dog", "horse", "bird", "car")),
}
COMPANIONS = {"horse": ("person", "above"), "dog": ("ball", "beside"), "house": ("pumpkin", "beside")}


class Scene(NamedTuple):
    image: Image.Image
    things: list[Box]  # labelled with leaves of the tree
    tags: list[str]  # place, sky and things, which go together as `PLACES` has it


def crowded_scene(rng: random.Random, tries: tuple[int, int] = (3, 9)) -> Scene:
    """`tries` are the fewest and the most attempts to add a thing. One that finds no room is left out."""
    place = rng.choice(list(PLACES))
    things: list[Box] = []
    for _ in range(rng.randint(*tries)):
        name = rng.choice(PLACES[place].classes)
        feet = rng.uniform(0.24, 0.42) if name == "bird" else rng.uniform(0.62, 0.99)
        centre = rng.uniform(0.1, 0.9)
        group = [_standing(rng, name, centre * WIDTH, feet * HEIGHT, scale=rng.uniform(0.85, 1.35))]
        if name in COMPANIONS and rng.random() < 0.6:
            group.append(_companion(rng, group[0], *COMPANIONS[name]))
        if all(_has_room(thing, things) for thing in group):
            things += group
    return _draw_scene(rng, place, things) if things else crowded_scene(rng, tries)


def portrait(rng: random.Random, kind: str) -> Scene:
    """One thing, mostly larger than in a scene, as in ImageNet."""
    homes = [name for name, place in PLACES.items() if any(kind in kinds_of(member) for member in place.classes)]
    while True:
        centre = rng.uniform(0.2, 0.8)
        feet = rng.uniform(0.4, 1)
        thing = _standing(rng, kind, centre * WIDTH, feet * HEIGHT, scale=rng.uniform(1, 1.6))
        if _is_inside(thing):
            return _draw_scene(rng, rng.choice(homes or ["street"]), [thing])


def _standing(rng: random.Random, name: str, centre: float, feet: float, scale: float) -> Box:
    kind = rng.choice(kinds_of(name))
    width = LOOKS[kind].width * HEIGHT * scale * rng.uniform(0.9, 1.1)
    height = LOOKS[kind].height * HEIGHT * scale
    return Box(kind, centre - width / 2, feet - height, centre + width / 2, feet)


def _companion(rng: random.Random, lead: Box, name: str, where: str) -> Box:
    centre = (lead.x1 + lead.x2) / 2
    width = lead.x2 - lead.x1
    height = lead.y2 - lead.y1
    if where == "above":
        return _standing(rng, name, centre, lead.y1 + 0.38 * height, rng.uniform(0.85, 1.05))
    offset = rng.choice((-1, 1)) * (width / 2 + rng.uniform(0.14, 0.18) * HEIGHT)
    return _standing(rng, name, centre + offset, lead.y2, rng.uniform(0.95, 1.25))


def _has_room(thing: Box, others: list[Box]) -> bool:
    return _is_inside(thing) and not any(_collide(thing, other) for other in others)


def _is_inside(box: Box) -> bool:
    return min(box.x1, box.y1, WIDTH - box.x2, HEIGHT - box.y2) >= 0


def _collide(first: Box, second: Box, slack: float = 5) -> bool:
    overlap_width = min(first.x2, second.x2) - max(first.x1, second.x1)
    overlap_height = min(first.y2, second.y2) - max(first.y1, second.y1)
    return min(overlap_width, overlap_height) > slack


def _draw_scene(rng: random.Random, place: str, things: list[Box]) -> Scene:
    sky = rng.choice(list(SKIES))
    image = Image.new("RGB", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), _varied(rng, SKIES[sky]))
    pen = ImageDraw.Draw(image)
    horizon = rng.uniform(0.4, 0.55) * image.height
    pen.rectangle((0, horizon, *image.size), _varied(rng, PLACES[place].ground))
    for _ in range(12):  # clouds and patches, so that not every blob is an object
        x = rng.uniform(0, image.width)
        y = rng.uniform(0, image.height)
        radius = rng.uniform(8, 40)
        colour = SKIES[sky] if y < horizon else PLACES[place].ground
        pen.ellipse((x - radius, y - radius / 4, x + radius, y + radius / 4), _varied(rng, colour))
    for thing in sorted(things, key=lambda box: box.y2):
        _draw_thing(rng, pen, thing)
    tags = {place, sky, *(thing.label for thing in things)}
    return Scene(image.reduce(_OVERSAMPLING), things, sorted(tags))


def _draw_thing(rng: random.Random, pen: ImageDraw.ImageDraw, thing: Box) -> None:
    parts = LOOKS[thing.label].parts
    faces_right = rng.random() < 0.5
    start, end = (thing.x1, thing.x2) if faces_right else (thing.x2, thing.x1)
    colours = {colour: _varied(rng, colour) for colour in sorted({part.colour for part in parts})}
    for shape, colour, points in parts:
        xs = [(start + (end - start) * x / 100) * _OVERSAMPLING for x in points[::2]]
        ys = [(thing.y1 + (thing.y2 - thing.y1) * y / 100) * _OVERSAMPLING for y in points[1::2]]
        if shape != "polygon":  # Pillow wants the left edge of a rectangle or an ellipse first
            xs.sort()
        getattr(pen, shape)(list(zip(xs, ys, strict=True)), colours[colour])


def _varied(rng: random.Random, colour: str) -> tuple[int, ...]:
    return tuple(min(255, max(0, channel + rng.randint(-16, 16))) for channel in ImageColor.getrgb(colour))
