"""A ridge regression that is fitted image by image, and can leave any fold of the images out."""

import torch
from torch import Tensor
from torch.nn import functional as F


class FoldedRidge:
    """It keeps only each fold's normal equations, so its memory does not grow with the images.

    Args:
        shape: The numbers of folds, of inputs and of outputs.
        ridge: The penalty on the squared weights.
    """

    def __init__(self, shape: tuple[int, int, int], ridge: float) -> None:
        folds, inputs, outputs = shape
        self.grams = torch.zeros(folds, inputs + 1, inputs + 1, dtype=torch.float64)
        self.moments = torch.zeros(folds, inputs + 1, outputs, dtype=torch.float64)
        self.ridge = ridge

    def add(self, fold: int, inputs: Tensor, targets: Tensor, outputs: Tensor, weights: Tensor | None = None) -> None:
        """Add N examples.

        Args:
            fold: Of their image.
            inputs: (N, inputs).
            targets: (N, K) for the `outputs` (K,). Every other output has the target 0.
            outputs: Distinct indices.
            weights: (N,) By default, each example has the weight 1.
        """
        inputs = F.pad(inputs, (0, 1), value=1)
        weighted = inputs if weights is None else inputs * weights[:, None]
        self.grams[fold] += weighted.T @ inputs
        self.moments[fold, :, outputs] += weighted.T @ targets

    def solve(self, left_out: int | None) -> Tensor:
        """The weights (inputs + 1, outputs), whose last row is the bias."""
        folds = [fold for fold in range(len(self.grams)) if fold != left_out]
        gram = self.grams[folds].sum(0)
        gram.diagonal().add_(self.ridge)
        return torch.linalg.solve(gram, self.moments[folds].sum(0)).float().contiguous()


def apply_ridge(weights: Tensor, inputs: Tensor) -> Tensor:
    """(..., outputs) for the weights that `FoldedRidge.solve` gave, and inputs (..., inputs)."""
    return inputs @ weights[:-1] + weights[-1]
