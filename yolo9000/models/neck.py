"""A small network between a pretrained backbone and the head, for backbones that have never seen a box."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.settings.validation import Settings

LEVELS = (0.1, 0.3, 0.5)  # the cosines from which two cells count as alike, at the start
STEEPNESS = 6
HEAD_START = 0.2  # that the likest cell of a whole row has over any one
EXTENTS = 4 * 4 * len(LEVELS)
# Factors on the backbone's features. They are many, and would otherwise drown the few that tell of extent.
TO_CONVOLUTIONS, TO_HEAD = 0.3, 0.5


class NeckSettings(Settings):
    width: PositiveInt
    likeness: PositiveInt
    convolutions: NonNegativeInt
    dropout: Annotated[float, Field(ge=0, lt=1)]


class Neck(nn.Module):
    """(B, H, W, C) to (B, H, W, channels).

    Each cell counts the cells that look like it to its left and right, above and below. That is nearly its object's
    box, whatever the class, and a few convolutions refine it. The backbone's features are passed on for the classes.
    """

    def __init__(self, inputs: int, settings: NeckSettings) -> None:
        super().__init__()
        width, self.channels, self.dropout = settings.width, settings.width + inputs, settings.dropout
        self.standardise = nn.BatchNorm2d(inputs, affine=False)
        self.looks = nn.Linear(inputs, settings.likeness, bias=False)
        self.levels = nn.Parameter(torch.tensor(LEVELS))
        self.narrow = nn.Conv2d(inputs, width, 1)
        self.widen = nn.Sequential(nn.BatchNorm2d(EXTENTS), nn.Conv2d(EXTENTS, width, 1))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(settings.convolutions)
        )
        self.finish = nn.Sequential(nn.BatchNorm2d(width), nn.GELU())
        nn.init.normal_(self.looks.weight, std=inputs**-0.5)

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.dropout2d(self.standardise(maps.permute(0, 3, 1, 2)), self.dropout, self.training)
        looks = F.normalize(self.looks(maps.permute(0, 2, 3, 1)), dim=-1)
        extents = self._extents(looks)
        x = TO_CONVOLUTIONS * self.narrow(maps) + self.widen(extents.permute(0, 3, 1, 2))
        for block in self.blocks:
            x = x + block(x)
        return torch.cat([self.finish(x), TO_HEAD * maps], dim=1).permute(0, 2, 3, 1)

    def _extents(self, looks: Tensor) -> Tensor:
        """(B, H, W, EXTENTS): along the cell's own row and column, and over the likest cell of every column and row."""
        cells, (height, width) = looks.flatten(1, 2), looks.shape[1:3]
        everywhere = (cells @ cells.mT).view(-1, height, width, height, width)
        by_column, by_row = everywhere.max(3).values, everywhere.max(4).values.transpose(1, 2)
        turned = looks.transpose(1, 2)
        across = [self._along_rows(cosines) for cosines in (looks @ looks.mT, by_column - HEAD_START)]
        down = [self._along_rows(cosines).transpose(1, 2) for cosines in (turned @ turned.mT, by_row - HEAD_START)]
        return torch.cat([*across, *down], dim=-1)

    def _along_rows(self, cosines: Tensor) -> Tensor:
        """For each level: the length of what is alike, where its middle is, and how central the cell is in it."""
        alike = ((cosines[..., None, :, :] - self.levels[:, None, None]) * STEEPNESS).sigmoid()
        before, after = (side.sum(-1).mT + 0.5 for side in (alike.tril(-1), alike.triu(1)))
        length, centrality = before + after, torch.minimum(before, after) / torch.maximum(before, after)
        return torch.cat([length.log(), after - before, (after - before) / length, centrality], dim=-1)


class GlobalAveragePool(nn.Module):
    """Makes a detector a classifier: one cell, which holds the mean of the map."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.channels = inputs

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((1, 2), keepdim=True)
