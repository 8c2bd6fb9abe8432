"""Geometry of boxes as arrays of x1, y1, x2, y2."""

from typing import NamedTuple

import numpy as np

PAIRS_AT_ONCE = 500_000
_TINY_AREA = 1e-12


class Overlaps(NamedTuple):
    """P pairs of boxes that overlap, one from each of two lists. They are sorted by `first`, then by falling IoU."""

    first: np.ndarray  # (P,) indices
    second: np.ndarray  # (P,)
    ious: np.ndarray  # (P,)
    shares: np.ndarray  # (P,) of the first box's area that lies in the second

    def where(self, kept: np.ndarray) -> Overlaps:
        return Overlaps(*(column[kept] for column in self))

    def closest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `count` boxes of the first list: its partner of highest IoU or else -1, and that IoU."""
        best = self.where(np.diff(self.first, prepend=-1) > 0)
        partners = np.full(count, -1)
        ious = np.zeros(count)
        partners[best.first] = best.second
        ious[best.first] = best.ious
        return partners, ious


def iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each box in `first` (N, 4) with each in `second` (M, 4).

    Returns:
        (N, M). It is 0 for a box without area.
    """
    intersections = _intersections(first[:, None], second)
    unions = areas(first)[:, None] + areas(second) - intersections
    return intersections / np.maximum(unions, _TINY_AREA)


def overlaps(first: np.ndarray, first_images: np.ndarray, second: np.ndarray, second_images: np.ndarray) -> Overlaps:
    """The pairs of a box of `first` (N, 4) and a box of `second` (M, 4) that overlap in the same image.

    `first_images` (N,) and `second_images` (M,) hold each box's image. The latter must be sorted.
    """
    starts = np.searchsorted(second_images, first_images)
    counts = np.searchsorted(second_images, first_images, side="right") - starts
    chunk_of_box = counts.cumsum() // PAIRS_AT_ONCE
    chunks = []
    for boxes in np.split(np.arange(len(first)), np.flatnonzero(np.diff(chunk_of_box)) + 1):
        offsets = starts[boxes] + counts[boxes] - counts[boxes].cumsum()  # from a pair's place to its second box
        rows = boxes.repeat(counts[boxes])
        columns = np.arange(len(rows)) + offsets.repeat(counts[boxes])
        intersections = _intersections(first[rows], second[columns])
        chunks.append([values[intersections > 0] for values in (rows, columns, intersections)])

    rows, columns, intersections = map(np.concatenate, zip(*chunks, strict=True))
    first_areas = areas(first)[rows]
    ious = intersections / (first_areas + areas(second)[columns] - intersections)
    return Overlaps(rows, columns, ious, intersections / first_areas).where(np.lexsort((-ious, rows)))


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    widths = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    heights = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return widths.clip(0) * heights.clip(0)
