"""The seven spatial relations between two boxes (Desai, Ramanan and Fowlkes, 2009), and graded ones."""

import math

import numpy as np

from rcnn_context.compilation import compiled
from rcnn_context.geometry import Corners, area, corners, intersection, iou

# Each completes "the other box is ... this one". Several can hold at once, so they are the bits of one number.
RELATIONS = ("far from", "near", "on top of", "above", "below", "next to", "overlapping")
FAR, NEAR, ON_TOP, ABOVE, BELOW, NEXT_TO, OVERLAP = (1 << bit for bit in range(len(RELATIONS)))
GRADED_RELATIONS = ("touching", "covering", "coinciding with", "around", "inside", "larger than", "smaller than")

CLEAR_GRADE = 0.7
MAX_LOG_AREA_RATIO = 4  # at which "larger than" has the grade 1
NEAR_DISTANCE = 1.5  # between the centres, in widths or heights of the box
OVERLAP_IOU = 0.5


@compiled
def relations(box: Corners, other: Corners) -> int:
    """The paper's d(i, j): the bits of the relations that say where `other` lies, as seen from `box`."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    # From centre to centre. Left and right count alike, and y grows downwards.
    dx = abs(other[0] + other[2] - box[0] - box[2]) / 2
    dy = (other[1] + other[3] - box[1] - box[3]) / 2
    overlap = OVERLAP if iou(box, other) > OVERLAP_IOU else 0

    if dx > NEAR_DISTANCE * width or abs(dy) > NEAR_DISTANCE * height:
        return FAR | overlap

    direction = 0  # a box that lies diagonally has none
    if dx < width / 2:
        if dy < -height / 2:
            direction = ABOVE
        elif dy > height / 2:
            direction = BELOW
        else:
            direction = ON_TOP
    elif dx > width / 2 and abs(dy) < height / 2:
        direction = NEXT_TO
    return NEAR | direction | overlap


@compiled
def graded_relations(box: Corners, other: Corners) -> tuple[float, ...]:
    """How far each of `GRADED_RELATIONS` holds, from 0 to 1. The first three grow ever later with the IoU."""
    common_area = intersection(box, other)
    overlap = iou(box, other)
    size_ratio = math.log(area(other) / area(box)) / MAX_LOG_AREA_RATIO
    return (
        math.sqrt(overlap),
        overlap,
        overlap**3,
        (common_area / area(box)) ** 2,
        (common_area / area(other)) ** 2,
        min(max(size_ratio, 0.0), 1.0),
        min(max(-size_ratio, 0.0), 1.0),
    )


def extremes(weights: np.ndarray, count: int) -> list[int]:
    """The positions of the `count` highest and the `count` lowest weights, from high to low. None of them is 0."""
    ranking = np.argsort(-weights, kind="stable")
    if len(ranking) > 2 * count:
        ranking = np.concatenate([ranking[:count], ranking[-count:]])
    return ranking[weights[ranking] != 0].tolist()


def relation_words(box: np.ndarray, other: np.ndarray) -> str:
    """The one relation that says most. It completes "the other box is ... this one"."""
    pair = corners(box[None], 0), corners(other[None], 0)
    bits = relations(*pair)
    if not bits & OVERLAP:
        grades = dict(zip(GRADED_RELATIONS, graded_relations(*pair), strict=True))
        for name in ("around", "inside"):
            if grades[name] > CLEAR_GRADE:
                return name
    return RELATIONS[bits.bit_length() - 1]
