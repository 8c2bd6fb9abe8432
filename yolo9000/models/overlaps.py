"""How far boxes overlap. Corners (..., 4) broadcast."""

import torch
from torch import Tensor


def iou(first: Tensor, second: Tensor) -> Tensor:
    return torch.div(*_common_and_union(first, second))


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Rezatofighi et al., 2019: less the share of their hull that neither covers."""
    common, union = _common_and_union(first, second)
    hull = _area(torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2]))
    return common / union - 1 + union / hull


def _common_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    common = _area(sides.clamp(min=0))
    return common, _area(first[..., 2:] - first[..., :2]) + _area(second[..., 2:] - second[..., :2]) - common


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]  # the backward pass of `prod` waits for the device
