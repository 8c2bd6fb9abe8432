"""Hierarchical precision and recall: partial credit for a label that is right but general."""

import numpy as np


def hierarchical_scores(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[float, float]:
    """Mean depth(a) / depth(prediction) and depth(a) / depth(truth), with a their lowest common ancestor.

    All arrays are (pictures, depth), root first; paths are padded with -1. A prediction is its path for as long as
    the probability is above `threshold`, and at least the root.
    """
    predicted = (paths >= 0) & (probabilities > threshold)
    predicted[:, 0] = True
    common = (predicted & (paths == true_paths)).sum(1)
    return float((common / predicted.sum(1)).mean()), float((common / (true_paths >= 0).sum(1)).mean())
