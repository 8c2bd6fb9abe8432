"""The detector's two heads. In both, each cell of the last feature map predicts one box for each anchor.

See `head` for the shapes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from yolo9000.models.head import SMALL_START, HeadOutput, TreeHead, random_rows
from yolo9000.wordtree import WordTree

BOX_ROWS = 5  # tx, ty, tw, th and the logit of objectness
MAX_LOG_SCALE = 10.0  # a box e^10 times its anchor is wrong anyway, and a larger one would overflow an IoU


@dataclass(frozen=True)
class AnchorOutput(HeadOutput):
    offsets: Tensor  # (B, K, 4) sigmoid(tx), sigmoid(ty), tw, th: the boxes in the form that the loss trains
    grid: tuple[int, int]  # the rows and columns of cells


class AnchorHead(TreeHead):
    """Darknet's design: an object is assigned to the one cell that holds its centre.

    Args:
        channels: D.
        anchors: (A, 2) widths and heights, in cells.
        tree: The classes.
        labelled_nodes: As for `TreeSoftmax`.
    """

    anchors: Tensor
    reach = 1  # a box's centre lies within a square of so many cells a side, around its own cell

    def __init__(
        self, channels: int, anchors: Tensor, tree: WordTree, labelled_nodes: Sequence[int] | None = None
    ) -> None:
        super().__init__(tree, labelled_nodes)
        self.register_buffer("anchors", anchors.float())
        self.box_weight, self.box_bias = random_rows(len(anchors), BOX_ROWS, channels)
        self.class_weight, self.class_bias = random_rows(len(anchors), len(tree), channels)

    @torch.no_grad()
    def start_at_anchors(self, objectness: float) -> None:
        """Make every box its anchor, with this objectness, and make siblings about equally likely."""
        self.box_weight.zero_()
        self.box_bias[:, 4] = math.log(objectness / (1 - objectness))
        self.class_weight.mul_(SMALL_START)

    def forward(self, maps: list[Tensor]) -> AnchorOutput:
        features = maps[-1]
        raw = F.linear(features, self.box_weight.flatten(0, 1), self.box_bias.flatten())
        raw = raw.unflatten(-1, (self.anchor_count, BOX_ROWS))
        offsets = torch.cat([raw[..., :2].sigmoid(), raw[..., 2:4]], dim=-1)
        with torch.no_grad():
            boxes = self._boxes_on_input(offsets)
        return AnchorOutput(
            boxes=boxes.flatten(1, 3),
            objectness=raw[..., 4].sigmoid().flatten(1),
            embeddings=features.flatten(1, 2),
            offsets=offsets.flatten(1, 3),
            grid=(features.shape[1], features.shape[2]),
        )

    def decode(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        """Boxes (..., 4) as x1, y1, x2, y2, in cells from the top left corner of each box's own cell."""
        centres = offsets[..., :2] * self.reach - (self.reach - 1) / 2
        half_sides = anchors * offsets[..., 2:].clamp(max=MAX_LOG_SCALE).exp() / 2
        return torch.cat([centres - half_sides, centres + half_sides], dim=-1)

    def encode(self, centres: Tensor, sides: Tensor, anchors: Tensor) -> Tensor:
        """The offsets (..., 4) that `decode` turns into boxes with these centres (..., 2) and sides (..., 2)."""
        centre_offsets = (centres + (self.reach - 1) / 2) / self.reach
        return torch.cat([centre_offsets, (sides / anchors).log()], dim=-1)

    def _boxes_on_input(self, offsets: Tensor) -> Tensor:
        """From offsets (B, H, W, A, 4) to boxes of the same shape, in fractions of the input."""
        height, width = offsets.shape[1:3]
        columns = torch.arange(width, device=offsets.device)
        rows = torch.arange(height, device=offsets.device)
        x, y = torch.meshgrid(columns, rows, indexing="xy")
        cell_corners = torch.stack([x, y, x, y], dim=-1)
        boxes = self.decode(offsets, self.anchors) + cell_corners[:, :, None]
        boxes[..., 0::2] /= width
        boxes[..., 1::2] /= height
        return boxes


class VotingHead(AnchorHead):
    """An object is assigned to several cells, whose boxes are then averaged.

    Each of those cells must be able to point at the object's centre, so a centre may lie within `reach` cells. Their
    objectness ranks them poorly, so only its square root counts in a score.
    """

    objectness_power = 0.5
    needs_box_voting = True

    def __init__(
        self, channels: int, anchors: Tensor, tree: WordTree, labelled_nodes: Sequence[int] | None = None, *, reach: int
    ) -> None:
        super().__init__(channels, anchors, tree, labelled_nodes)
        self.reach = reach
