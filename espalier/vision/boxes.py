"""Geometry of boxes as arrays of x1, y1, x2, y2."""

import numpy as np


def iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each box in `first` (N, 4) with each in `second` (M, 4).

    Returns:
        (N, M). It is 0 for a box without area.
    """
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    intersection = (bottom_right - top_left).clip(0).prod(2)
    union = _areas(first)[:, None] + _areas(second) - intersection
    return intersection / np.maximum(union, 1e-12)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)
