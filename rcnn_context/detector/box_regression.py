"""Box regression: a ridge regression from a region's features to the box deltas that put it on its object.

The four deltas are the move of the centre in x and y, in widths and heights of the box, and the logarithms of the
factors on its width and height.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from espalier.settings.validation import Settings
from rcnn_context.detector.network import LayerName

MAX_LOG_SCALE = 2.0


class RegressionSettings(Settings):
    layer: LayerName
    ridge: PositiveFloat
    min_iou: Annotated[float, Field(gt=0, le=1)]
    per_class: bool
    max_examples: PositiveInt


def encode_deltas(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(N, 4) The deltas that turn each of the boxes (N, 4) into its target (N, 4). Boxes are x1, y1, x2, y2."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    target_sizes = targets[:, 2:] - targets[:, :2]
    centre_moves = (targets[:, :2] + targets[:, 2:] - boxes[:, :2] - boxes[:, 2:]) / 2
    return np.hstack([centre_moves / sizes, np.log(target_sizes / sizes)])


def apply_deltas(boxes: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """(N, 4) The boxes (N, 4), moved and scaled by their deltas (N, 4)."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    new_centres = centres + deltas[:, :2] * sizes
    new_sizes = sizes * np.exp(deltas[:, 2:].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
    return np.hstack([new_centres - new_sizes / 2, new_centres + new_sizes / 2])


def fit_ridge(features: Tensor, deltas: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Fit one box regressor.

    Args:
        features: (N, D).
        deltas: (N, 4).
        ridge: The penalty on the squared weights. The bias has none.

    Returns:
        The weight (4, D) and the bias (4,). Without examples both are 0, which leaves boxes where they are.
    """
    example_count, feature_count = features.shape
    if example_count == 0:
        return torch.zeros(4, feature_count), torch.zeros(4)

    x = features.to(torch.float32, copy=True)
    mean_features = x.mean(0)
    x -= mean_features
    mean_deltas = deltas.float().mean(0)
    y = deltas.float() - mean_deltas

    # The dual system is N x N, and the primal D x D. Both have the same solution, so take the smaller.
    if example_count < feature_count:
        solution = x.T @ _solve_with_ridge(x @ x.T, y, ridge)
    else:
        solution = _solve_with_ridge(x.T @ x, x.T @ y, ridge)
    weight = solution.T.contiguous()
    return weight, mean_deltas - weight @ mean_features


def _solve_with_ridge(matrix: Tensor, right_side: Tensor, ridge: float) -> Tensor:
    """(matrix + ridge I)^-1 right_side, worked out in float64."""
    matrix = matrix.double()
    matrix.diagonal().add_(ridge)
    return torch.linalg.solve(matrix, right_side.double()).float()
