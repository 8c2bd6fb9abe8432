"""Areas and overlaps. These run inside compiled loops, so they take single boxes."""

import numpy as np

from rcnn_context.compilation import compiled

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2


@compiled
def corners(boxes: np.ndarray, row: int) -> Corners:
    """One of the boxes (N, 4) as a tuple. That stays in registers, where a slice would need reference counting."""
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@compiled
def area(box: Corners) -> float:
    """Never 0, so that it can be divided by."""
    x1, y1, x2, y2 = box
    return max((x2 - x1) * (y2 - y1), 1e-9)


@compiled
def intersection(first: Corners, second: Corners) -> float:
    """The area that both boxes cover."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(0.0, width) * max(0.0, height)


@compiled
def iou(first: Corners, second: Corners) -> float:
    common_area = intersection(first, second)
    return common_area / (area(first) + area(second) - common_area)
