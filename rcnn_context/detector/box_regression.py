"""Box regression: a ridge from a region's features to the shift that puts a proposal on its object."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from espalier.settings.validation import Settings

MAX_LOG_SCALE = 2.0


class RegressionSettings(Settings):
    layer: Literal["pool5", "fc7"]
    ridge: PositiveFloat
    min_iou: Annotated[float, Field(gt=0, le=1)]
    per_class: bool
    max_examples: PositiveInt


def shifts_between(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(N, 4): the move of the centre in units of the box, and the log of the change in width and height."""
    sides = boxes[:, 2:] - boxes[:, :2]
    moves = (targets[:, :2] + targets[:, 2:] - boxes[:, :2] - boxes[:, 2:]) / 2 / sides
    return np.hstack([moves, np.log((targets[:, 2:] - targets[:, :2]) / sides)])


def shifted(boxes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 + shifts[:, :2] * sides
    halves = sides * np.exp(shifts[:, 2:].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)) / 2
    return np.hstack([centres - halves, centres + halves])


def fit_ridge(features: Tensor, shifts: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Weights (4, D) and an unpenalised bias (4,). It solves the smaller of the primal and the dual system."""
    if not len(features):
        return torch.zeros(4, features.shape[1]), torch.zeros(4)
    x = features.to(torch.float32, copy=True)
    mean, mean_shift = x.mean(0), shifts.float().mean(0)
    x, y, is_dual = x.sub_(mean), shifts.float() - mean_shift, len(x) < x.shape[1]
    system = (x @ x.T if is_dual else x.T @ x).double()
    system.diagonal().add_(ridge)
    solution = torch.linalg.solve(system, (y if is_dual else x.T @ y).double()).float()
    weight = (x.T @ solution if is_dual else solution).T.contiguous()
    return weight, mean_shift - weight @ mean
