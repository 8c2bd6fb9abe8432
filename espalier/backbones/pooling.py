"""Adaptive average pooling whose gradient is deterministic on a GPU. PyTorch's own is not."""

import torch
from torch import Tensor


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
