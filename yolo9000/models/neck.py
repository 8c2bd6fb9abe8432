"""A small network between a pretrained backbone and the head, for backbones that have never seen a box."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.loading.inputs import Features
from espalier.settings.validation import Settings

START_LEVELS = (0.1, 0.3, 0.5)  # the cosine similarities above which two cells count as similar. They are learnt
STEEPNESS = 6  # of the sigmoid that stands in for "above"
MAXIMUM_BIAS = 0.2  # how much more similar the best cell of a whole row tends to be than any single cell
EXTENT_CHANNELS = 4 * 4 * len(START_LEVELS)  # four kinds of line, four measures of each, at each level
# Factors on the backbone's features. They are many, and would otherwise drown the few that tell of extent.
SCALE_FOR_CONVOLUTIONS = 0.3
SCALE_FOR_HEAD = 0.5


class NeckSettings(Settings):
    width: PositiveInt  # the channels of the convolutions
    likeness: PositiveInt  # the length of the vectors whose cosine is the similarity of two cells
    convolutions: NonNegativeInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    depths: Annotated[int, Field(ge=1, le=4)]  # how many of the backbone's maps it reads
    fine_width: PositiveInt | None  # the channels of a `FineNeck`'s fine map. None stands for a `SimilarityNeck`


class SimilarityNeck(nn.Module):
    """From the backbone's map (B, H, W, C) to one map (B, H, W, channels).

    Cells of one object have similar features. So each cell counts the similar cells to its left and right, and above
    and below it. These counts are nearly the object's box, whatever its class, and a few convolutions refine them.
    The backbone's features are passed on beside the result, for the classes.
    """

    def __init__(self, in_channels: int, settings: NeckSettings) -> None:
        super().__init__()
        width = settings.width
        self.channels = width + in_channels
        self.dropout = settings.dropout
        # The layers' names are keys in checkpoints.
        self.standardise = nn.BatchNorm2d(in_channels, affine=False)
        self.looks = nn.Linear(in_channels, settings.likeness, bias=False)  # projects cells for comparison
        self.levels = nn.Parameter(torch.tensor(START_LEVELS))
        self.narrow = nn.Conv2d(in_channels, width, 1)
        self.widen = nn.Sequential(nn.BatchNorm2d(EXTENT_CHANNELS), nn.Conv2d(EXTENT_CHANNELS, width, 1))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(settings.convolutions)
        )
        self.finish = nn.Sequential(nn.BatchNorm2d(width), nn.GELU())
        nn.init.normal_(self.looks.weight, std=in_channels**-0.5)

    def forward(self, inputs: Features) -> list[Tensor]:
        features = self.standardise(inputs.maps.float().permute(0, 3, 1, 2))
        features = F.dropout2d(features, self.dropout, self.training)
        directions = F.normalize(self.looks(features.permute(0, 2, 3, 1)), dim=-1)
        extents = self._extents(directions).permute(0, 3, 1, 2)

        x = SCALE_FOR_CONVOLUTIONS * self.narrow(features) + self.widen(extents)
        for block in self.blocks:
            x = x + block(x)
        joined = torch.cat([self.finish(x), SCALE_FOR_HEAD * features], dim=1)
        return [joined.permute(0, 2, 3, 1)]

    def _extents(self, directions: Tensor) -> Tensor:
        """From unit vectors (B, H, W, E) to (B, H, W, EXTENT_CHANNELS).

        A cell is compared along four lines: its own row, its own column, the most similar cell of each column, and
        the most similar cell of each row.
        """
        height, width = directions.shape[1:3]
        cells = directions.flatten(1, 2)
        all_pairs = (cells @ cells.mT).view(-1, height, width, height, width)
        best_of_columns = all_pairs.max(3).values
        best_of_rows = all_pairs.max(4).values.transpose(1, 2)
        transposed = directions.transpose(1, 2)

        horizontal_lines = (directions @ directions.mT, best_of_columns - MAXIMUM_BIAS)
        horizontal = [self._measure(line) for line in horizontal_lines]
        vertical_lines = (transposed @ transposed.mT, best_of_rows - MAXIMUM_BIAS)
        vertical = [self._measure(line).transpose(1, 2) for line in vertical_lines]
        return torch.cat([*horizontal, *vertical], dim=-1)

    def _measure(self, similarities: Tensor) -> Tensor:
        """From each cell's similarity to the n cells of a line, (..., n, n), to (..., n, 4 x levels)."""
        is_similar = ((similarities[..., None, :, :] - self.levels[:, None, None]) * STEEPNESS).sigmoid()
        # The cell itself counts half to each side.
        before, after = (side.sum(-1).mT + 0.5 for side in (is_similar.tril(-1), is_similar.triu(1)))
        length = before + after
        centrality = torch.minimum(before, after) / torch.maximum(before, after)
        return torch.cat([length.log(), after - before, (after - before) / length, centrality], dim=-1)
