"""A small network between a pretrained backbone and the head, for backbones that have never seen a box."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.backbones.winograd import WinogradConv
from espalier.settings import Fraction, Settings

HEAD_SIZE = 32


class NeckSettings(Settings):
    width: PositiveInt
    heads: PositiveInt
    convolutions: NonNegativeInt
    dropout: Fraction


class Neck(nn.Module):
    """(B, H, W, C) to (B, H, W, channels).

    Each cell attends to the cells that look like it, and reads off where they lie and how far they spread. That is
    nearly its object's box, whatever the class. The backbone's own features are passed on too, for the classes.
    """

    def __init__(self, inputs: int, settings: NeckSettings) -> None:
        super().__init__()
        self.heads, self.channels = settings.heads, settings.width + inputs
        self.dropout = settings.dropout
        self.narrow = nn.Linear(inputs, settings.width)
        self.likeness = nn.Linear(inputs, settings.heads * HEAD_SIZE, bias=False)
        self.values = nn.Linear(settings.width, settings.heads * (HEAD_SIZE - 4))
        self.join = nn.Linear(settings.heads * HEAD_SIZE, settings.width)
        self.norms = nn.ModuleList(nn.LayerNorm(settings.width) for _ in range(settings.convolutions + 1))
        self.convolutions = nn.ModuleList(
            WinogradConv(settings.width, settings.width, 3, bias=True, step=5) for _ in range(settings.convolutions)
        )
        nn.init.normal_(self.likeness.weight, std=inputs**-0.5)

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.layer_norm(maps, maps.shape[-1:])
        if self.training and self.dropout:  # whole channels, which costs next to nothing
            maps = maps * F.dropout(maps.new_ones(len(maps), 1, 1, maps.shape[-1]), self.dropout)
        x = self.narrow(maps)
        x = x + self.join(self._attend(maps, F.gelu(x)))
        for norm, convolution in zip(self.norms, self.convolutions, strict=False):
            x = x + convolution(F.gelu(norm(x)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return torch.cat([F.gelu(self.norms[-1](x)), maps], dim=-1)

    def _attend(self, maps: Tensor, x: Tensor) -> Tensor:
        def by_head(cells: Tensor) -> Tensor:
            return cells.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2).float()

        keys, values = by_head(self.likeness(maps)), by_head(self.values(x))
        # In float32: a variance is a small difference of large numbers.
        with torch.autocast(maps.device.type, enabled=False):
            rows, columns = ((torch.arange(count, device=maps.device) + 0.5) / count for count in maps.shape[1:3])
            places = torch.cartesian_prod(rows, columns).expand(*keys.shape[:3], 2) - 0.5
            seen = F.scaled_dot_product_attention(keys, keys, torch.cat([places, places**2, values], dim=-1))
            centres, squares, context = seen.split([2, 2, HEAD_SIZE - 4], dim=-1)
            spreads = ((squares - centres**2).clamp(min=0) + 3e-4).log() / 2 + 2.5
            found = torch.cat([10 * (centres - places), 2 * spreads, context], dim=-1)
        return found.transpose(1, 2).flatten(2).unflatten(1, maps.shape[1:3])


class WholePicture(nn.Module):
    """Makes a detector a classifier: one cell, which holds the mean of the map."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.channels = inputs

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((1, 2), keepdim=True)
