"""Drawing the Hasse diagram of an image's lattice."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from annotation.lattice import Lattice, concept_lattice, smallest_concept
from annotation.relatedness import QUERY
from espalier.vision.drawing import font

# In pixels:
COLUMN_WIDTH = 104
ROW_HEIGHT = 110
DOT_RADIUS = 6
TEXT_SIZE = 13
TEXT_OFFSET = DOT_RADIUS + 2

MIN_COLUMNS = 3
MAX_DRAWN_CONCEPTS = 400  # the farthest neighbours are left out until there are no more
QUERY_COLOUR = "#c2410c"
INK_COLOUR = "#1d2520"
FAINT_COLOUR = "#b9c2bc"


def draw_hasse(tag_lists: Sequence[Sequence[str]]) -> Image.Image:
    """Draw the lattice of an image, the query, and its neighbours.

    A tag stands above the highest concept that has it. An image stands below the lowest concept that holds it: the
    query as "this", and the neighbours as numbers. The concepts that hold the query are in colour.

    Args:
        tag_lists: The query's first tags, then the tags of each neighbour.
    """
    tags = sorted(set().union(*tag_lists))
    context = np.zeros((len(tag_lists), len(tags)), bool)
    for row, image_tags in enumerate(tag_lists):
        context[row] = [tag in image_tags for tag in tags]
    lattice = concept_lattice(context)
    if len(lattice.extents) > MAX_DRAWN_CONCEPTS:
        return draw_hasse(tag_lists[:-1])

    positions = _lay_out(lattice)
    size = np.ceil(positions.max(0) + np.array([COLUMN_WIDTH / 2, ROW_HEIGHT / 2])).astype(int)
    canvas = Image.new("RGB", tuple(size), "white")
    pen = ImageDraw.Draw(canvas)
    holds_query = (lattice.extents & QUERY) > 0
    _draw_edges(pen, lattice, positions, holds_query)

    image_names = ["this", *map(str, range(1, len(tag_lists)))]
    image_concepts = [smallest_concept(lattice, 1 << row) for row in range(len(tag_lists))]
    for concept, (x, y) in enumerate(positions.tolist()):
        colour = QUERY_COLOUR if holds_query[concept] else INK_COLOUR
        tags_here = [tags[column] for column in np.flatnonzero(lattice.columns == lattice.extents[concept])]
        images_here = [name for name, lowest in zip(image_names, image_concepts, strict=True) if lowest == concept]
        pen.circle((x, y), DOT_RADIUS, colour)
        _draw_words(pen, tags_here, (x, y - TEXT_OFFSET), colour, anchor="md")
        _draw_words(pen, images_here, (x, y + TEXT_OFFSET), colour, anchor="ma")
    return canvas


def _draw_edges(pen: ImageDraw.ImageDraw, lattice: Lattice, positions: np.ndarray, holds_query: np.ndarray) -> None:
    coloured_last = sorted(lattice.edges.tolist(), key=lambda edge: holds_query[edge[0]])
    for lower, upper in coloured_last:
        ends = [*positions[lower], *positions[upper]]
        if holds_query[lower]:
            pen.line(ends, QUERY_COLOUR, width=2)
        else:
            pen.line(ends, FAINT_COLOUR, width=1)


def _draw_words(
    pen: ImageDraw.ImageDraw, words: Sequence[str], position: tuple[float, float], colour: str, anchor: str
) -> None:
    text = textwrap.fill(", ".join(words), width=14, max_lines=3, placeholder="…")
    pen.text(
        position, text, colour, font(TEXT_SIZE), anchor, spacing=1, align="center", stroke_width=2, stroke_fill="white"
    )


def _lay_out(lattice: Lattice) -> np.ndarray:
    """(C, 2): the x and y of each concept.

    Each depth has a row. So that few edges cross, a row is sorted by the mean x of the concepts directly above.
    """
    lower, upper = lattice.edges.T
    concept_count = len(lattice.depths)
    parent_counts = np.bincount(lower, minlength=concept_count).clip(1)
    widest_row = int(np.bincount(lattice.depths).max())
    width = max(MIN_COLUMNS, widest_row) * COLUMN_WIDTH

    x = np.zeros(concept_count)
    for depth in range(1, lattice.depths.max() + 1):
        concepts = np.flatnonzero(lattice.depths == depth)
        mean_parent_x = np.bincount(lower, weights=x[upper], minlength=concept_count) / parent_counts
        left_to_right = concepts[np.argsort(mean_parent_x[concepts], kind="stable")]
        x[left_to_right] = (np.arange(len(concepts)) + 0.5) * width / len(concepts)
    y = (lattice.depths - 0.45) * ROW_HEIGHT
    return np.column_stack([x, y])
