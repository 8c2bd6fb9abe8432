"""The Hasse diagram of an image's lattice, drawn."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from annotation.lattice import Lattice, concept_lattice, smallest_concept
from espalier.vision.drawing import font

COLUMN, ROW, DOT, TEXT = 104, 110, 6, 13  # pixels
MOST_DRAWN = 400  # concepts; the farthest neighbours are left out until they fit
OWN, OTHER, FAINT = "#c2410c", "#1d2520", "#b9c2bc"


def draw_hasse(tag_lists: Sequence[Sequence[str]]) -> Image.Image:
    """For an image's first tags, then each neighbour's tags.

    A tag stands above the highest concept that has it, and an image below the lowest that holds it: "this" for the
    first, numbers for the neighbours. The concepts that hold the first are in colour.
    """
    tags = sorted({tag for own in tag_lists for tag in own})
    lattice = concept_lattice(np.array([[tag in own for tag in tags] for own in tag_lists], bool))
    if len(lattice.extents) > MOST_DRAWN:
        return draw_hasse(tag_lists[:-1])
    places = _lay_out(lattice)
    image = Image.new("RGB", tuple(np.ceil(places.max(0) + np.array([COLUMN / 2, ROW / 2])).astype(int)), "white")
    pen, is_own = ImageDraw.Draw(image), lattice.extents & 1 > 0
    for lower, upper in sorted(lattice.edges.tolist(), key=lambda edge: is_own[edge[0]]):
        pen.line([*places[lower], *places[upper]], OWN if is_own[lower] else FAINT, 2 if is_own[lower] else 1)

    names = ["this", *map(str, range(1, len(tag_lists)))]
    homes = [smallest_concept(lattice, 1 << decoded) for decoded in range(len(names))]
    for concept, (x, y) in enumerate(places.tolist()):
        colour = OWN if is_own[concept] else OTHER
        pen.circle((x, y), DOT, colour)
        above = [tag for tag, column in zip(tags, lattice.columns, strict=True) if column == lattice.extents[concept]]
        below = [name for name, home in zip(names, homes, strict=True) if home == concept]
        for words, shift, anchor in ((above, -DOT - 2, "md"), (below, DOT + 2, "ma")):
            text = textwrap.fill(", ".join(words), 14, max_lines=3, placeholder="…")
            pen.text((x, y + shift), text, colour, font(TEXT), anchor, 1, "center", stroke_width=2, stroke_fill="white")
    return image


def _lay_out(lattice: Lattice) -> np.ndarray:
    """(C, 2): a row for each depth, in the order of the mean place of each concept's upper neighbours."""
    lower, upper = lattice.edges.T
    widest_row = int(np.bincount(lattice.depths).max())
    x, width = np.zeros(len(lattice.depths)), max(3, widest_row) * COLUMN
    for depth in range(1, lattice.depths.max() + 1):
        row = np.flatnonzero(lattice.depths == depth)
        pull = np.bincount(lower, x[upper], len(x))[row] / np.bincount(lower, minlength=len(x))[row].clip(1)
        x[row[np.argsort(pull, kind="stable")]] = (np.arange(len(row)) + 0.5) * width / len(row)
    return np.c_[x, (lattice.depths - 0.45) * ROW]
