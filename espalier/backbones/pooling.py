"""Adaptive average pooling whose gradient is deterministic on a GPU. PyTorch's own is not."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def average_pool(maps: Tensor, grid: int) -> Tensor:
    """(B, C, H, W) to (B, C, grid, grid), with the windows of `adaptive_avg_pool2d`."""
    height, width = maps.shape[2:]
    if height == width == grid:
        return maps
    return _window_means(height, grid).to(maps) @ maps @ _window_means(width, grid).to(maps).T


def _window_means(length: int, grid: int) -> Tensor:
    """(grid, length): each row averages the cells that its share of the length touches."""
    cells, windows = torch.arange(length), torch.arange(grid)[:, None]
    is_inside = ((cells + 1) * grid > windows * length) & (cells * grid < (windows + 1) * length)
    return is_inside / is_inside.sum(1, keepdim=True)


class LeanMaxPool(nn.Module):
    """A 2 x 2 max-pool that needs less memory in training."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and not torch.compiler.is_compiling():
            return _LeanPool.apply(x)
        return F.max_pool2d(x, 2)


class _LeanPool(torch.autograd.Function):
    """A 2 x 2 max-pool that does not keep its input for the backward pass, which needs only its shape."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        pooled, places = F.max_pool2d(x, 2, return_indices=True)
        ctx.save_for_backward(places.int())
        ctx.layout = x.shape, x.stride()
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        like_input, places = gradient.new_empty_strided(*ctx.layout), ctx.saved_tensors[0].long()
        return torch.ops.aten.max_pool2d_with_indices_backward(gradient, like_input, 2, 2, 0, 1, False, places)
