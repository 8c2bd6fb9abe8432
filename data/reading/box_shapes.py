"""The upright box round a shape, as x1, y1, x2, y2."""

import math
from collections.abc import Sequence

type Corners = tuple[float, float, float, float]


def checked_corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    if not (0 <= x2 - x1 < math.inf and 0 <= y2 - y1 < math.inf):
        raise ValueError("its box ends before it starts")
    return x1, y1, x2, y2


def around_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around_points(values: Sequence[float]) -> Corners:
    """`values` are x, y, x, y and so on."""
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"its outline has {len(values)} numbers, which are not the x and y of several points")
    if not math.isfinite(sum(values)):
        raise ValueError("a number of its outline is not finite")
    xs = values[::2]
    ys = values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(
    corners: Corners, degrees: float, size: tuple[int, int], pivot: tuple[float, float] | None = None
) -> Corners:
    """The box round a rotated one, clipped to the image.

    Args:
        corners: The box before its rotation.
        degrees: Clockwise.
        size: The image's width and height, or 0 where they are not known.
        pivot: The point that stays in place. By default, the box's centre.
    """
    x1, y1, x2, y2 = corners
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    max_x, max_y = (side or math.inf for side in size)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    points: list[float] = []
    for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2)):
        dx = x - pivot_x
        dy = y - pivot_y
        rotated_x = pivot_x + dx * cos - dy * sin
        rotated_y = pivot_y + dx * sin + dy * cos
        points += [min(max(rotated_x, 0), max_x), min(max(rotated_y, 0), max_y)]
    return around_points(points)
