"""Partial credit for a label that is right but general.

A path is a row of node indices that leads down the tree from the root, padded with -1. The functions here take:

- `paths`, (images, depth): the most likely path of each image.
- `probabilities`, (images, depth): the probability of each node on that path.
- `true_paths`, (images, depth): the path to each image's label.
- `threshold`: the predicted label is the last node of the path whose probability is above it, or else the root.

The depth of a node is the length of its path, so the root has depth 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class ClassTree(NamedTuple):
    """Where C classes lie in a hierarchy of N nodes."""

    names: Sequence[str]  # (N,)
    parents: np.ndarray  # (N,) with -1 for a root
    paths: np.ndarray  # (N, depth) to each node
    nodes: np.ndarray  # (C,) of each class

    def from_the_leaves_up(self) -> list[int]:
        """All nodes, each before its parent."""
        return np.argsort((self.paths < 0).sum(1), kind="stable").tolist()

    def are_siblings(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair of classes: whether they have the same parent. Roots have none."""
        parents = self.parents[self.nodes]
        return (parents[first] == parents[second]) & (parents[first] >= 0)

    def are_on_one_path(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair of classes: whether one is an ancestor of the other."""
        first_paths, second_paths = self.paths[self.nodes[first]], self.paths[self.nodes[second]]
        return ((first_paths == second_paths) | (first_paths < 0) | (second_paths < 0)).all(1)


class _Depths(NamedTuple):
    """Each is (images,)."""

    predicted: np.ndarray
    target: np.ndarray
    common: np.ndarray  # of the lowest common ancestor of the two


def hierarchical_scores(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[float, float]:
    """Hierarchical precision and recall, as means over the images.

    With a as the lowest common ancestor of the prediction and the target, precision is depth(a) / depth(prediction),
    and recall is depth(a) / depth(target).
    """
    depths = _depths(paths, probabilities, true_paths, threshold)
    precision = depths.common / depths.predicted
    recall = depths.common / depths.target
    return float(precision.mean()), float(recall.mean())


def depths_and_correctness(
    paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """How specific each prediction is, and whether it is right.

    Returns:
        (images,) The depth of each prediction, and (images,) whether it is the target or lies above or below it.
    """
    depths = _depths(paths, probabilities, true_paths, threshold)
    is_on_the_same_path = depths.common == np.minimum(depths.predicted, depths.target)
    return depths.predicted, is_on_the_same_path


def _depths(paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, threshold: float) -> _Depths:
    is_predicted = (paths >= 0) & (probabilities > threshold)
    is_predicted[:, 0] = True
    is_common = is_predicted & (paths == true_paths)
    return _Depths(predicted=is_predicted.sum(1), target=(true_paths >= 0).sum(1), common=is_common.sum(1))
