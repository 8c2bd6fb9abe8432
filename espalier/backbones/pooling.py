"""Pooling over grids and boxes. Where PyTorch has the same, ours is repeatable or needs less memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def average_pool(maps: Tensor, grid: int) -> Tensor:
    """Pool (B, C, H, W) to (B, C, grid, grid), like `adaptive_avg_pool2d`.

    As two matrix products, its gradient is deterministic on a GPU. That of PyTorch's own is not.
    """
    height, width = maps.shape[2:]
    if height == width == grid:
        return maps
    row_means = _window_means(height, grid).to(maps)
    column_means = _window_means(width, grid).to(maps)
    return row_means @ maps @ column_means.T


def _window_means(length: int, grid: int) -> Tensor:
    """(grid, length): row i averages the cells that touch the i-th of `grid` equal windows."""
    cells = torch.arange(length)
    windows = torch.arange(grid)[:, None]
    ends_after_window_start = (cells + 1) * grid > windows * length
    starts_before_window_end = cells * grid < (windows + 1) * length
    is_inside = ends_after_window_start & starts_before_window_end
    return is_inside / is_inside.sum(1, keepdim=True)


def box_means(maps: Tensor, boxes: Tensor) -> Tensor:
    """The mean (B, M, C) of maps (B, H, W, C) in boxes (B, M, 4), which are x1, y1, x2, y2 in fractions of a map."""
    rows = cell_shares(boxes[..., 1::2], maps.shape[1])
    columns = cell_shares(boxes[..., 0::2], maps.shape[2])
    return (rows[..., None] * columns[..., None, :]).flatten(2) @ maps.flatten(1, 2).float()


def cell_shares(spans: Tensor, cells: int) -> Tensor:
    """How each span (..., 2) divides among the cells of a line."""
    edges = torch.arange(cells + 1, device=spans.device) / cells
    lengths = torch.minimum(spans[..., 1:], edges[1:]) - torch.maximum(spans[..., :1], edges[:-1])
    return F.normalize(lengths.clamp(min=0), p=1, dim=-1)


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
        pooled, argmax = F.max_pool2d(x, 2, return_indices=True)
        ctx.save_for_backward(argmax.int())
        ctx.input_shape = x.shape
        ctx.input_strides = x.stride()
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (argmax,) = ctx.saved_tensors
        like_input = gradient.new_empty_strided(ctx.input_shape, ctx.input_strides)
        return torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, like_input, kernel_size=2, stride=2, padding=0, dilation=1, ceil_mode=False, indices=argmax.long()
        )
