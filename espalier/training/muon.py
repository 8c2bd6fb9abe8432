"""The optimiser Muon (Jordan et al., 2024), which gives every direction of a weight matrix's update the same size.

PyTorch's own takes no convolutions, and needs a second optimiser for all other weights.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, optim

MOMENTUM = 0.95
MIN_SIDE = 16  # a matrix with fewer rows or columns is left to AdamW
ADAMS_STEP_SIZE = 0.2  # the root mean square of AdamW's update, so that both can share one rate (Liu et al., 2025)
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ROUNDS = 5


class Muon(optim.AdamW):
    """Muon for the weights of linear layers and convolutions, and AdamW for the rest."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    self._update(weight, group["lr"], group["weight_decay"])
                    weight.grad = None  # so AdamW passes it over
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, lr: float, weight_decay: float) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state |= {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}  # AdamW's loading wants a step
        state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        update = orthogonalised(weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
        weight.mul_(1 - lr * weight_decay)
        weight.sub_(update.view_as(weight), alpha=lr * ADAMS_STEP_SIZE * math.sqrt(max(update.shape)))


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim in (2, 4) and min(len(weight), weight[0].numel()) >= MIN_SIDE


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and all singular values near 1, by Newton and Schulz's iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
