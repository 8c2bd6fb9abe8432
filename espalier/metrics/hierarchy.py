"""Partial credit for a label that is right but general.

All arrays are (images, depth), root first; paths are padded with -1. A prediction is its path for as long as the
probability is above `threshold`, and at least the root.
"""

import numpy as np


def hierarchical_scores(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[float, float]:
    """Mean depth(a) / depth(prediction) and depth(a) / depth(truth), with a their lowest common ancestor."""
    depths, common = _depths(paths, probabilities, true_paths, threshold)
    return float((common / depths).mean()), float((common / (true_paths >= 0).sum(1)).mean())


def answers(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each prediction's depth, and whether it is the truth, or lies above or below it."""
    depths, common = _depths(paths, probabilities, true_paths, threshold)
    return depths, common == np.minimum(depths, (true_paths >= 0).sum(1))


def _depths(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    predicted = (paths >= 0) & (probabilities > threshold)
    predicted[:, 0] = True
    return predicted.sum(1), (predicted & (paths == true_paths)).sum(1)
