"""Boosted decision trees as plain arrays, which are quick to run and safe to store."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from rcnn_context.compilation import compiled
from rcnn_context.state import State, to_array

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

BLOCK_ROWS = 64  # that go down a tree side by side


@dataclass(frozen=True)
class Trees:
    """Every tree is complete. So node n has the children 2n + 1 and 2n + 2, and going down needs no branch."""

    columns: np.ndarray  # (trees, leaves - 1) the feature that each inner node tests
    thresholds: np.ndarray  # (trees, leaves - 1) a row goes right if its feature is above this
    leaves: np.ndarray  # (trees, leaves) what each leaf adds to the log-odds
    baseline: float  # the log-odds before any tree

    @classmethod
    def fit(cls, table: np.ndarray, labels: np.ndarray, weights: np.ndarray, *, count: int, depth: int) -> Self:
        """Fit `count` trees to features (N, F), with a boolean label and a weight for each row."""
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import, and prediction has no use for it

        model = HistGradientBoostingClassifier(
            max_iter=count,
            learning_rate=min(0.3, 12 / count),
            max_depth=depth,
            max_leaf_nodes=None,
            min_samples_leaf=20,
            l2_regularization=5,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=0,
        )
        model.fit(table, labels, sample_weight=weights)
        return cls.from_sklearn(model)

    @classmethod
    def from_sklearn(cls, model: HistGradientBoostingClassifier) -> Self:
        """Copy a fitted binary classifier that has a `max_depth`."""
        sklearn_trees, baseline = _read_sklearn_model(model)
        leaf_count = 2**model.max_depth
        columns = np.zeros((len(sklearn_trees), leaf_count - 1), np.uint8)
        thresholds = np.zeros((len(sklearn_trees), leaf_count - 1))
        leaves = np.zeros((len(sklearn_trees), leaf_count))
        for tree, nodes in enumerate(sklearn_trees):
            level = np.zeros(1, int)  # indices into `nodes`, starting with the root
            for depth in range(model.max_depth):
                positions = slice(2**depth - 1, 2 ** (depth + 1) - 1)
                columns[tree, positions] = nodes.columns[level]
                thresholds[tree, positions] = nodes.thresholds[level]
                # A leaf above the last level stands for both of its children.
                level = np.where(nodes.is_leaf[level, None], level[:, None], nodes.children[level]).ravel()
            leaves[tree] = nodes.values[level]
        return cls(columns, thresholds, leaves, baseline)

    @classmethod
    def empty(cls) -> Self:
        """No trees, so that the log-odds are always 0."""
        return cls(np.zeros((0, 1), np.uint8), np.zeros((0, 1)), np.zeros((0, 2)), 0.0)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """(N,) The log-odds of each row of features (N, F)."""
        tree_count, leaf_count = self.leaves.shape
        # Compiled code checks no bounds, and these arrays may come from a file.
        shapes_agree = self.columns.shape == self.thresholds.shape == (tree_count, leaf_count - 1)
        are_complete = leaf_count.bit_count() == 1
        columns_exist = self.columns.dtype == np.uint8 and self.columns.max(initial=0) < table.shape[1]
        if not (shapes_agree and are_complete and columns_exist):
            raise ValueError("these trees do not fit their table")
        depth = leaf_count.bit_length() - 1
        return self.baseline + _sum_of_leaves(table, self.columns, self.thresholds, self.leaves, depth)

    def state_dict(self) -> State:
        return {
            "columns": torch.from_numpy(self.columns),
            "thresholds": torch.from_numpy(self.thresholds),
            "leaves": torch.from_numpy(self.leaves),
            "baseline": self.baseline,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            columns=to_array(state["columns"]),
            thresholds=to_array(state["thresholds"]),
            leaves=to_array(state["leaves"]),
            baseline=state["baseline"],
        )


@dataclass(frozen=True)
class _SklearnTree:
    """Each array has an entry for each node. The root is the first."""

    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2) left and right
    is_leaf: np.ndarray
    values: np.ndarray


def _read_sklearn_model(model: HistGradientBoostingClassifier) -> tuple[list[_SklearnTree], float]:
    """The trees and the baseline. scikit-learn has no public way to these, so a test guards its private names."""
    trees = [
        _SklearnTree(
            columns=predictor.nodes["feature_idx"],
            thresholds=predictor.nodes["num_threshold"],
            children=np.stack([predictor.nodes["left"], predictor.nodes["right"]], axis=1),
            is_leaf=predictor.nodes["is_leaf"].astype(bool),
            values=predictor.nodes["value"],
        )
        for (predictor,) in model._predictors
    ]
    return trees, float(model._baseline_prediction.item())


@compiled
def _sum_of_leaves(
    table: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, depth: int
) -> np.ndarray:
    """A block of rows goes down level by level. Their steps do not wait on each other, so the CPU overlaps them."""
    totals = np.zeros(len(table))
    nodes = np.zeros(BLOCK_ROWS, np.uint32)
    first_leaf = columns.shape[1]
    for start in range(0, len(table), BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, len(table) - start)
        for tree in range(len(leaves)):
            nodes[:] = 0
            for _ in range(depth):
                for row in range(row_count):
                    node = nodes[row]
                    goes_right = table[start + row, columns[tree, node]] > thresholds[tree, node]
                    nodes[row] = 2 * node + 1 + goes_right
            for row in range(row_count):
                totals[start + row] += leaves[tree, nodes[row] - first_leaf]
    return totals
