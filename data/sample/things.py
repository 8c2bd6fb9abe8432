"""What the sample shows: a tree of kinds, and how each leaf is drawn."""

from typing import NamedTuple

# Child and parent. Scenes are boxed with `BOX_CLASSES`; the kinds below those, and the cat, never get a training box.
PARENTS = {
    "living thing": None,
    "artifact": None,
    **dict.fromkeys(["animal", "plant", "person"], "living thing"),
    **dict.fromkeys(["vehicle", "house", "ball"], "artifact"),
    **dict.fromkeys(["dog", "horse", "bird", "cat"], "animal"),
    **dict.fromkeys(["tree", "pumpkin"], "plant"),
    **dict.fromkeys(["car", "boat"], "vehicle"),
    **dict.fromkeys(["dalmatian", "terrier"], "dog"),
    **dict.fromkeys(["zebra", "pony"], "horse"),
    **dict.fromkeys(["crow", "canary"], "bird"),
    **dict.fromkeys(["pine", "oak"], "tree"),
    **dict.fromkeys(["taxi", "van"], "car"),
    **dict.fromkeys(["sailboat", "steamer"], "boat"),
}
BOX_CLASSES = ("person", "dog", "horse", "bird", "tree", "pumpkin", "car", "boat", "house", "ball")


class Part(NamedTuple):
    shape: str  # a method of Pillow's ImageDraw
    colour: str
    points: tuple[float, ...]  # x, y, x, y ... in percent of the thing's box


class Look(NamedTuple):
    width: float  # typical, as shares of a scene's height
    height: float
    parts: list[Part]


def _block(colour: str, *points: float) -> Part:
    return Part("rectangle", colour, points)


def _oval(colour: str, *points: float) -> Part:
    return Part("ellipse", colour, points)


def _polygon(colour: str, *points: float) -> Part:
    return Part("polygon", colour, points)


def _legs(colour: str, top: float, width: float, *lefts: float) -> list[Part]:
    return [_block(colour, left, top, left + width, 100) for left in lefts]


def _dog(coat: str, *markings: Part) -> Look:
    body = [_oval(coat, 8, 30, 78, 78), _oval(coat, 60, 0, 92, 46), _block(coat, 80, 20, 100, 40)]
    tail_and_ear = [_polygon(coat, 0, 10, 20, 42, 10, 52), _oval("#221810", 58, 2, 71, 40)]
    return Look(0.36, 0.26, [*_legs(coat, 60, 11, 15, 58), *body, *tail_and_ear, *markings])


def _horse(coat: str, *markings: Part) -> Look:
    body = [_oval(coat, 6, 30, 76, 64), _polygon(coat, 55, 40, 72, 0, 100, 20, 96, 30, 82, 24, 74, 52)]
    hair = [_polygon("#1c140e", 52, 34, 70, 0, 73, 6, 59, 38), _polygon("#1c140e", 10, 36, 0, 46, 0, 78, 9, 58)]
    return Look(0.48, 0.40, [*_legs(coat, 52, 6, 12, 23, 54, 65), *body, *hair, *markings])


def _bird(feathers: str, beak: str) -> Look:
    wings = _polygon(feathers, 22, 0, 62, 42, 62, 58, 22, 100, 36, 50)
    body = [_oval(feathers, 14, 34, 86, 66), _polygon(feathers, 0, 32, 24, 50, 0, 68)]
    return Look(0.28, 0.22, [wings, *body, _polygon(beak, 82, 40, 100, 50, 82, 60)])


def _car(colour: str, *cabin: Part) -> Look:
    wheels = [_oval("#141414", left, 62, left + 20, 100) for left in (10, 68)]
    return Look(0.52, 0.28, [_block(colour, 0, 42, 100, 82), *cabin, *wheels])


def _boat(hull: str, *rigging: Part) -> Look:
    return Look(0.46, 0.38, [*rigging, _polygon(hull, 0, 72, 100, 72, 84, 100, 14, 100)])


_SPOTS = [_oval("#151515", x, y, x + 9, y + 13) for x, y in ((18, 42), (33, 56), (42, 36), (56, 52))]
_STRIPES = [_block("#151515", x, 32, x + 4, 62) for x in range(18, 66, 10)]
_WINDOWS = [_block("#bfe3f2", x, 16, x + 18, 40) for x in (30, 53)]
_GLOBE = _oval("#e8801a", 0, 0, 100, 100)

LOOKS = {
    "dalmatian": _dog("#f2f0ea", *_SPOTS),
    "terrier": _dog("#b98442", _oval("#33241a", 20, 30, 58, 52)),
    "zebra": _horse("#f0f0f0", *_STRIPES),
    "pony": _horse("#7a4422"),
    "crow": _bird("#1b1b24", "#8a8a8a"),
    "canary": _bird("#f5d820", "#e2571b"),
    "taxi": _car(
        "#f2c511", _polygon("#f2c511", 16, 44, 28, 8, 72, 8, 86, 44), _block("#222222", 42, 0, 58, 8), *_WINDOWS
    ),
    "van": _car("#2d56b8", _polygon("#2d56b8", 0, 44, 0, 0, 76, 0, 94, 44), *_WINDOWS),
    "sailboat": _boat(
        "#8a4b24", _polygon("#fafafa", 52, 0, 52, 68, 8, 68), _polygon("#e04a3a", 56, 10, 92, 68, 56, 68)
    ),
    "steamer": _boat("#26262e", _block("#c22f28", 42, 0, 60, 44), _block("#ececec", 18, 42, 82, 74)),
    "pine": Look(0.30, 0.52, [_block("#553518", 42, 70, 58, 100), _polygon("#14502e", 50, 0, 100, 82, 0, 82)]),
    "oak": Look(0.42, 0.50, [_block("#553518", 40, 50, 60, 100), _oval("#2c7a22", 0, 0, 100, 66)]),
    "cat": Look(
        0.26,
        0.32,
        [
            _oval("#77737d", 10, 36, 76, 100),
            _oval("#77737d", 0, 8, 60, 48),
            _polygon("#77737d", 2, 26, 4, 0, 30, 16, 56, 0, 58, 26),
            _polygon("#4a4750", 66, 90, 88, 46, 100, 50, 78, 100),
            *(_oval("#d9f25a", x, 22, x + 10, 30) for x in (14, 36)),
        ],
    ),
    "person": Look(
        0.19,
        0.40,
        [
            *_legs("#27325c", 56, 24, 22, 54),
            _polygon("#c4324f", 24, 22, 76, 22, 100, 54, 80, 56, 78, 62, 22, 62, 20, 56, 0, 54),
            _oval("#e0b08a", 26, 0, 74, 24),
        ],
    ),
    "house": Look(
        0.46,
        0.46,
        [
            _block("#e6d8b8", 8, 40, 92, 100),
            _polygon("#9c3324", 0, 42, 50, 0, 100, 42),
            _block("#5a3a20", 20, 62, 42, 100),
            _block("#6fb4d8", 56, 54, 80, 78),
        ],
    ),
    # These two look the same on purpose. Only their company tells them apart: a dog, or a house.
    "ball": Look(0.23, 0.23, [_GLOBE]),
    "pumpkin": Look(0.23, 0.23, [_GLOBE]),
}
LABEL_CLASSES = tuple(kind for kind in LOOKS if kind not in BOX_CLASSES)


def box_class(kind: str) -> str:
    return kind if kind in BOX_CLASSES else str(PARENTS[kind])


def kinds_of(name: str) -> list[str]:
    """The leaves that a box class stands for."""
    return [kind for kind in LOOKS if name in (kind, PARENTS[kind])]
