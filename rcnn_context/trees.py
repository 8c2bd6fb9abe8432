"""Boosted decision trees as plain arrays: quick to run, and safe to store."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rcnn_context.relations import compiled


@dataclass(frozen=True)
class Trees:
    """Each tree is complete, so node n has the children 2n + 1 and 2n + 2 and walking it needs no branch."""

    columns: np.ndarray  # (trees, leaves - 1)
    thresholds: np.ndarray  # (trees, leaves - 1) go right if the column is above this
    leaves: np.ndarray  # (trees, leaves)
    baseline: float

    @classmethod
    def of(cls, model: Any) -> Self:
        """From a fitted binary HistGradientBoostingClassifier with a `max_depth`. It has no public way to export."""
        inner, count = 2**model.max_depth - 1, len(model._predictors)
        columns, thresholds, leaves = (
            np.zeros((count, inner), np.uint8),
            np.zeros((count, inner)),
            np.zeros((count, inner + 1)),
        )
        for tree, (predictor,) in enumerate(model._predictors):
            level = predictor.nodes[:1]
            for depth in range(model.max_depth):
                places = slice(2**depth - 1, 2 ** (depth + 1) - 1)
                columns[tree, places], thresholds[tree, places] = level["feature_idx"], level["num_threshold"]
                # An early leaf is both of its own children.
                children = predictor.nodes[np.stack([level["left"], level["right"]], axis=1).ravel()]
                level = np.where(np.repeat(level["is_leaf"], 2), np.repeat(level, 2), children)
            leaves[tree] = level["value"]
        return cls(columns, thresholds, leaves, float(model._baseline_prediction.item()))

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, 1), np.uint8), np.zeros((0, 1)), np.zeros((0, 2)), 0.0)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The log-odds of each row."""
        count, width = self.leaves.shape
        # Compiled code checks no bounds, and these arrays may come from a file.
        is_whole = self.columns.shape == self.thresholds.shape == (count, width - 1) and width.bit_count() == 1
        if not is_whole or self.columns.dtype != np.uint8 or self.columns.max(initial=0) >= table.shape[1]:
            raise ValueError("these trees do not fit their table")
        return self.baseline + _walk(table, self.columns, self.thresholds, self.leaves, width.bit_length() - 1)


@compiled
def _walk(table: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, depth: int) -> np.ndarray:
    """Level by level over a block of rows: their steps do not wait on each other, so the CPU overlaps them."""
    totals, nodes = np.zeros(len(table)), np.zeros(64, np.uint32)
    for start in range(0, len(table), len(nodes)):
        count = min(len(nodes), len(table) - start)
        for tree in range(len(leaves)):
            nodes[:] = 0
            for _ in range(depth):
                for row in range(count):
                    node = nodes[row]
                    nodes[row] = 2 * node + 1 + (table[start + row, columns[tree, node]] > thresholds[tree, node])
            for row in range(count):
                totals[start + row] += leaves[tree, nodes[row] - columns.shape[1]]
    return totals
