"""Cutting regions out of an image or out of a feature map.

Boxes here are (N, 4) as x1, y1, x2, y2, in fractions of the image. One whose x1 and x2 are swapped comes out mirrored.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

SAMPLES_PER_CELL = 4  # along each side of a pooled cell


def with_context(boxes: Tensor, context: float) -> Tensor:
    """Grow the boxes, so that the new margin on each side is the share `context` of the result."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    margins = sizes * context / (1 - 2 * context)
    return torch.cat([boxes[:, :2] - margins, boxes[:, 2:] + margins], dim=1)


def warp_regions(pixels: Tensor, boxes: Tensor, size: int, fill: Tensor) -> Tensor:
    """Stretch each box to a square.

    Args:
        pixels: (H, W, 3) bytes.
        boxes: (N, 4). They may reach beyond the image.
        size: The side of the squares.
        fill: (3, 1, 1) the colour beyond the image, from 0 to 1.

    Returns:
        (N, 3, size, size) with values from 0 to 1.
    """
    x, y = _sample_points(2 * boxes - 1, size)  # `grid_sample` counts from -1 to 1
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    # `grid_sample` pads with zeros, so the colour is taken off first and put back afterwards.
    image = pixels.permute(2, 0, 1) / 255 - fill.float()
    warps = F.grid_sample(image.expand(len(boxes), -1, -1, -1), grid, align_corners=False)
    return warps.add_(fill)


def pool_regions(feature_map: Tensor, boxes: Tensor, grid: int) -> Tensor:
    """RoIAlign, as two matrix products: bilinear sampling and averaging both work along x and y separately.

    Args:
        feature_map: (H, W, C). Beyond it lie zeros.
        boxes: (N, 4).
        grid: How many cells each side of a box is pooled to.

    Returns:
        (N, grid, grid, C).
    """
    height, width, channels = feature_map.shape
    x, y = _sample_points(boxes, grid * SAMPLES_PER_CELL)
    row_weights = _pooling_weights(y, height, grid).to(feature_map.dtype)
    column_weights = _pooling_weights(x, width, grid).to(feature_map.dtype)
    pooled_rows = (row_weights @ feature_map.flatten(1)).view(len(boxes), grid, width, channels)
    return column_weights[:, None] @ pooled_rows


def _sample_points(boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The x and the y, (N, count) each, of the centres of `count` equal parts of each box's sides."""
    x1, y1, x2, y2 = boxes.split(1, dim=1)
    steps = (torch.arange(count, device=boxes.device) + 0.5) / count
    return torch.lerp(x1, x2, steps), torch.lerp(y1, y2, steps)


def _pooling_weights(points: Tensor, length: int, grid: int) -> Tensor:
    """(N, grid, length) What each of a map's `length` rows or columns gives to each pooled cell."""
    positions = points * length - 0.5  # a cell's centre is at its index
    distances = positions[..., None] - torch.arange(length, device=points.device)
    bilinear_weights = (1 - distances.abs()).relu()
    return bilinear_weights.unflatten(1, (grid, SAMPLES_PER_CELL)).mean(2)
