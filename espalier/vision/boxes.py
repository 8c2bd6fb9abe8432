"""Geometry of boxes as arrays of x1, y1, x2, y2."""

import numpy as np


def iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) for boxes (N, 4) and (M, 4). Empty boxes overlap nothing."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    common = sides.clip(0).prod(2)
    union = (first[:, 2:] - first[:, :2]).prod(1)[:, None] + (second[:, 2:] - second[:, :2]).prod(1) - common
    return common / np.maximum(union, 1e-12)
