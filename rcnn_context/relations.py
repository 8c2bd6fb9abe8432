"""How one box stands to another. These run inside compiled loops, so they take single boxes."""

import numpy as np
from numba import njit

# "j is ... i". Several can hold at once, so a pair's relations are the bits of one number.
RELATIONS = ("far from", "near", "on top of", "above", "below", "next to", "overlapping")
FAR, NEAR, ON_TOP, ABOVE, BELOW, NEXT_TO, OVERLAP = (1 << bit for bit in range(len(RELATIONS)))

compiled = njit(cache=True, nogil=True, error_model="numpy")
Corners = tuple[float, float, float, float]


@compiled
def corners(boxes: np.ndarray, row: int) -> Corners:
    """A tuple stays in registers; a row of an array is counted in and out."""
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@compiled
def area(box: Corners) -> float:
    return max((box[2] - box[0]) * (box[3] - box[1]), 1e-9)


@compiled
def intersection(i: Corners, j: Corners) -> float:
    return max(0.0, min(i[2], j[2]) - max(i[0], j[0])) * max(0.0, min(i[3], j[3]) - max(i[1], j[1]))


@compiled
def iou(i: Corners, j: Corners) -> float:
    common = intersection(i, j)
    return common / (area(i) + area(j) - common)


@compiled
def relations(i: Corners, j: Corners) -> int:
    """d(i, j): where j lies, measured in the width and height of i. y grows downwards."""
    width, height = i[2] - i[0], i[3] - i[1]
    dx, dy = abs(j[0] + j[2] - i[0] - i[2]) / 2, (j[1] + j[3] - i[1] - i[3]) / 2
    overlap = OVERLAP if iou(i, j) > 0.5 else 0
    if dx > 1.5 * width or abs(dy) > 1.5 * height:
        return FAR | overlap
    if dx < width / 2:
        return NEAR | overlap | (ABOVE if dy < -height / 2 else BELOW if dy > height / 2 else ON_TOP)
    return NEAR | overlap | (NEXT_TO if dx > width / 2 and abs(dy) < height / 2 else 0)
