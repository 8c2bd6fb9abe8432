"""The neck of `yolo9000_fast`. It finds the extent of large objects, and the place of small ones within a cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.loading.inputs import THUMBNAIL_CELL, Features
from yolo9000.models.neck import SCALE_FOR_HEAD, NeckSettings

SUBDIVISIONS = 2  # the fine map has so many positions along each side of a cell
STEM_WIDTH = 24
COARSE_DILATIONS = (1, 2)
START_LEVELS = (-0.05, 0.15, 0.35)  # the cosine similarities above which two cells count as similar. They are learnt
STEEPNESS = 10  # of the sigmoid that stands in for "above"
RUN_CHANNELS = 2 * 4 * len(START_LEVELS)  # rows and columns, four measures of each, at each level


def _convolution(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.layers = _convolution(width, width, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class RunLengths(nn.Module):
    """For each cell, how far the run of similar cells goes on to the left, to the right, up and down.

    Cells of one object are similar, so these lengths are nearly the distances to its edges, whatever its class. A run
    ends at the first cell that differs, so it is as long in a training window as in the whole image.
    """

    def __init__(self, channels: int, likeness: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, likeness, bias=False)
        self.levels = nn.Parameter(torch.tensor(START_LEVELS))

    def forward(self, features: Tensor) -> Tensor:
        """From (B, H, W, C) to (B, H, W, RUN_CHANNELS)."""
        in_rows = F.normalize(self.projection(features), dim=-1)
        in_columns = in_rows.transpose(1, 2)
        return torch.cat([self._measure(in_rows), self._measure(in_columns).transpose(1, 2)], dim=-1)

    def _measure(self, lines: Tensor) -> Tensor:
        """From lines of n unit vectors, (..., n, E), to (..., n, 4 x levels)."""
        similarities = (lines @ lines.mT).float()[..., None, :, :]
        log_is_similar = ((similarities - self.levels[:, None, None]) * STEEPNESS).sigmoid().log()
        after = _run_after(log_is_similar).mT
        before = _run_after(log_is_similar.flip(-2, -1)).flip(-1).mT
        centrality = torch.minimum(before, after) / torch.maximum(before, after)
        return torch.cat([after.log(), before.log(), (before + after).log(), centrality], dim=-1)


def _run_after(log_is_similar: Tensor) -> Tensor:
    """From (..., n, n) to the expected length (..., n) of the run that follows each cell, which itself counts half."""
    is_reached = log_is_similar.triu(1).cumsum(-1).exp()
    return is_reached.triu(1).sum(-1) + 0.5


class FineBranch(nn.Module):
    """Splits each cell's features among its fine positions, and adds what the thumbnail shows there."""

    def __init__(self, width: int, fine_width: int) -> None:
        super().__init__()
        patch = THUMBNAIL_CELL // SUBDIVISIONS
        self.split = nn.Sequential(nn.Conv2d(width, fine_width * SUBDIVISIONS**2, 1), nn.PixelShuffle(SUBDIVISIONS))
        self.stem = nn.Sequential(
            nn.Conv2d(3, STEM_WIDTH, patch, stride=patch, bias=False),
            nn.BatchNorm2d(STEM_WIDTH),
            nn.SiLU(),
            _convolution(STEM_WIDTH, fine_width),
        )
        self.blend = Residual(fine_width)

    def forward(self, cells: Tensor, thumbnails: Tensor) -> Tensor:
        pixels = (thumbnails.permute(0, 3, 1, 2).float() - 128) / 64
        return self.blend(self.split(cells) + self.stem(pixels))


class FineNeck(nn.Module):
    """From the backbone's maps to those that `AnchorFreeHead` takes: two for boxes, and one for classes.

    Args:
        map_channels: Those of each of the backbone's maps, which come joined along their channels.
        settings: Those under `model.neck`.
        with_fine_map: False for a head that reads only the map for classes.
    """

    def __init__(self, map_channels: list[int], settings: NeckSettings, with_fine_map: bool) -> None:
        super().__init__()
        assert settings.fine_width is not None
        width = settings.width
        self.last_channels = map_channels[-1]
        self.channels = width + self.last_channels
        self.dropout = settings.dropout
        self.standardise = nn.BatchNorm2d(sum(map_channels), affine=False)
        self.narrow = nn.Sequential(nn.Conv2d(sum(map_channels), width, 1, bias=False), nn.BatchNorm2d(width))
        self.run_lengths = RunLengths(self.last_channels, settings.likeness)
        self.widen = nn.Sequential(nn.BatchNorm2d(RUN_CHANNELS), nn.Conv2d(RUN_CHANNELS, width, 1))
        self.local = nn.Sequential(*(Residual(width) for _ in range(settings.convolutions)))
        self.coarse = nn.Sequential(*(Residual(width, dilation) for dilation in COARSE_DILATIONS))
        self.blend = Residual(width)
        self.fine = FineBranch(width, settings.fine_width) if with_fine_map else None

    def forward(self, features: Features) -> list[Tensor]:
        maps = self.standardise(features.maps.permute(0, 3, 1, 2).float())
        maps = F.dropout2d(maps, self.dropout, self.training, inplace=not maps.requires_grad)
        last_map = maps[:, -self.last_channels :].permute(0, 2, 3, 1)

        x = self.narrow(maps) + self.widen(self.run_lengths(last_map).permute(0, 3, 1, 2))
        x = self.local(x)
        coarse = self.coarse(F.avg_pool2d(x, 3, stride=2, padding=1))
        x = self.blend(x + F.interpolate(coarse, x.shape[2:], mode="bilinear"))

        for_classes = torch.cat([x.permute(0, 2, 3, 1), SCALE_FOR_HEAD * last_map], dim=-1)
        if self.fine is None:
            return [for_classes]
        return [self.fine(x, features.thumbnails).permute(0, 2, 3, 1), x.permute(0, 2, 3, 1), for_classes]
