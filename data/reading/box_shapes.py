"""The upright box round a shape, as x1, y1, x2, y2."""

import math
from collections.abc import Sequence

Corners = tuple[float, float, float, float]


def around_points(values: Sequence[float]) -> Corners:
    """`values` are x, y, x, y and so on."""
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"its outline has {len(values)} numbers, which are not the x and y of several points")
    if not math.isfinite(sum(values)):
        raise ValueError("a number of its outline is not finite")
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_turned(
    corners: Corners, degrees: float, size: tuple[int, int], pivot: tuple[float, float] | None = None
) -> Corners:
    """Of a box that is turned clockwise about `pivot`, or its centre. It ends at the image's edge, if that is known."""
    x1, y1, x2, y2 = corners
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    points: list[float] = []
    for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2)):
        right, down = x - pivot_x, y - pivot_y
        points += [pivot_x + right * cos - down * sin, pivot_y + right * sin + down * cos]
    limits = [side or math.inf for side in size] * 4
    return around_points([min(max(value, 0), limit) for value, limit in zip(points, limits, strict=True)])
