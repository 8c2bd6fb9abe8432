"""How far boxes overlap. Boxes are (..., 4) as x1, y1, x2, y2, and the two arguments broadcast."""

import torch
from torch import Tensor


def iou(first: Tensor, second: Tensor) -> Tensor:
    intersection, union = _intersection_and_union(first, second)
    return intersection / union


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU, less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    intersection, union = _intersection_and_union(first, second)
    enclosing = _area(torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2]))
    return intersection / union - 1 + union / enclosing


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of boxes that share a centre, from their widths and heights (..., 2)."""
    intersection = torch.minimum(first, second).prod(-1)
    return intersection / (first.prod(-1) + second.prod(-1) - intersection)


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    intersection = _area(sides.clamp(min=0))
    union = _area(first[..., 2:] - first[..., :2]) + _area(second[..., 2:] - second[..., :2]) - intersection
    return intersection, union


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]  # the backward pass of `prod` would wait for the GPU
