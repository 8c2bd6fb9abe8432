"""The second stage of `yolo9000_fast`. It looks at each proposed box as a whole, corrects it, and rates its fit.

A position of the first stage has to guess at edges that may lie far from it. The refiner reads the maps at those edges,
and on a grid that stretches with the box, so that what it learns holds for objects of every size.

Shapes: B images, with R boxes in each.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GRID = 5  # a box is read at so many points along each side
FINE_REACH = 0.55  # how far from a box's centre the outer points lie, in sides of the box
COARSE_REACH = 0.7
CHANNELS = 24  # of each map, at each point
WIDTH = 192
SHIFT_UNIT = 0.2  # an output of 1 moves an edge by this share of the box's side
MIN_SIDE = 0.002  # of a box, as a share of the input


class RefinerMaps(NamedTuple):
    fine: Tensor  # (B, 2H, 2W, CHANNELS)
    coarse: Tensor  # (B, H, W, CHANNELS)


class Refined(NamedTuple):
    boxes: Tensor  # (B, R, 4) x1, y1, x2, y2 in fractions of the input
    logits: Tensor  # (B, R) of the fit


def sample_boxes(feature_map: Tensor, boxes: Tensor, reach: float, grid: int) -> Tensor:
    """From a map (B, H, W, C) to its values (B, R, grid x grid, C) in boxes (B, R, 4). Outside the map they are 0."""
    steps = torch.linspace(-reach, reach, grid, device=boxes.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    points = centres[:, :, None] + offsets * _sides(boxes)[:, :, None]
    return F.grid_sample(feature_map.permute(0, 3, 1, 2), 2 * points - 1, align_corners=False).permute(0, 2, 3, 1)


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=MIN_SIDE)


class BoxRefiner(nn.Module):
    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        self.narrow_fine = nn.Linear(fine_channels, CHANNELS)
        self.narrow_coarse = nn.Linear(coarse_channels, CHANNELS)
        self.hidden = nn.Sequential(
            nn.Linear(2 * GRID**2 * CHANNELS + 2, WIDTH),
            nn.LayerNorm(WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
        )
        self.output = nn.Linear(WIDTH, 5)  # the logit of the fit, and a shift for each edge
        with torch.no_grad():
            self.output.weight.mul_(0.05)
            self.output.bias.zero_()

    def maps(self, fine_map: Tensor, coarse_map: Tensor) -> RefinerMaps:
        return RefinerMaps(self.narrow_fine(fine_map), self.narrow_coarse(coarse_map))

    def forward(self, maps: RefinerMaps, boxes: Tensor) -> Refined:
        rows, columns = maps.coarse.shape[1:3]
        sides = _sides(boxes)
        sides_in_cells = torch.stack([sides[..., 0] * columns, sides[..., 1] * rows], dim=-1)
        inputs = [
            sample_boxes(maps.fine, boxes, FINE_REACH, GRID).flatten(2),
            sample_boxes(maps.coarse, boxes, COARSE_REACH, GRID).flatten(2),
            sides_in_cells.log(),
        ]
        raw = self.output(self.hidden(torch.cat(inputs, dim=-1)))
        top_left = boxes[..., :2] + SHIFT_UNIT * raw[..., 1:3] * sides
        bottom_right = boxes[..., 2:] + SHIFT_UNIT * raw[..., 3:] * sides
        return Refined(torch.cat([top_left, torch.maximum(bottom_right, top_left + MIN_SIDE)], dim=-1), raw[..., 0])
