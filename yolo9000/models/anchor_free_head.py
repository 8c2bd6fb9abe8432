"""The head of `yolo9000_fast`. Each position of a fine map predicts its distances to the four edges of a box.

A cell has four such positions. Their boxes share the cell's embedding, and so its class probabilities. The best
boxes then go through a second stage, the `refiner`. See `head` for the shapes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from yolo9000.models.fine_neck import SUBDIVISIONS
from yolo9000.models.head import SMALL_START, Embeddings, HeadOutput, TreeHead, random_rows, take_boxes
from yolo9000.models.refiner import BoxRefiner, RefinerMaps
from yolo9000.wordtree import WordTree

START_OBJECTNESS = 0.01
START_LOG_DISTANCE = 0.7
MAX_LOG_DISTANCE = 6.0  # 400 cells
OUTSIDE = 0.5  # a position may lie so many cells outside its box, which a tiny object needs
MIN_SIDE = 0.05  # of a box, in cells
FIT_POWER = 0.7  # in a refined box's objectness. The first stage's has the rest


@dataclass(frozen=True)
class AnchorFreeOutput(HeadOutput):
    """That of the first stage."""

    trained_boxes: Tensor  # (B, K, 4) the boxes with their gradient
    logits: Tensor  # (B, K) of the objectness
    points: Tensor  # (K, 2) the x and y of each box's position, in fractions of the input
    grid: tuple[int, int]  # the rows and columns of cells
    refiner_maps: RefinerMaps

    def embeddings_at(self, images: Tensor, boxes: Tensor) -> Embeddings:
        return Embeddings(self.embeddings[images, boxes // SUBDIVISIONS**2], torch.zeros_like(boxes))


class AnchorFreeHead(TreeHead):
    """It takes a fine map (B, 2H, 2W, F) and a coarse one (B, H, W, C) for boxes, and (B, H, W, D) for classes.

    Args:
        channels: D.
        coarse_channels: C.
        fine_channels: F.
        tree: The classes.
        labelled_nodes: As for `TreeSoftmax`.
    """

    needs_box_voting = True

    def __init__(
        self,
        channels: int,
        coarse_channels: int,
        fine_channels: int,
        tree: WordTree,
        labelled_nodes: Sequence[int] | None,
    ) -> None:
        super().__init__(tree, labelled_nodes)
        self.box_layer = nn.Linear(fine_channels, 5)  # the logit of objectness, and four log distances
        self.refiner = BoxRefiner(fine_channels, coarse_channels)
        self.class_weight, self.class_bias = random_rows(1, len(tree), channels)
        with torch.no_grad():
            self.class_weight.mul_(SMALL_START)
            self.box_layer.weight.mul_(0.1)
            self.box_layer.bias[0] = math.log(START_OBJECTNESS / (1 - START_OBJECTNESS))
            self.box_layer.bias[1:] = START_LOG_DISTANCE

    @property
    def boxes_per_cell(self) -> int:
        return SUBDIVISIONS**2

    def forward(self, maps: list[Tensor]) -> AnchorFreeOutput:
        fine_map, coarse_map, cells = maps
        rows, columns = cells.shape[1:3]
        raw = _cell_by_cell(self.box_layer(fine_map))
        logits = raw[..., 0]
        distances = raw[..., 1:].clamp(max=MAX_LOG_DISTANCE).exp() - OUTSIDE

        points = _positions(rows, columns, cells.device)
        top_left = points - distances[..., :2]
        bottom_right = torch.maximum(points + distances[..., 2:], top_left + MIN_SIDE)
        boxes = torch.cat([_as_fractions(corner, rows, columns) for corner in (top_left, bottom_right)], dim=-1)
        return AnchorFreeOutput(
            boxes=boxes.detach(),
            objectness=logits.sigmoid(),
            embeddings=cells.flatten(1, 2),
            trained_boxes=boxes,
            logits=logits,
            points=_as_fractions(points, rows, columns),
            grid=(rows, columns),
            refiner_maps=self.refiner.maps(fine_map, coarse_map),
        )

    def finish(self, output: HeadOutput) -> HeadOutput:
        """Refine as many of the best boxes as there are cells. Each then has an embedding of its own."""
        assert isinstance(output, AnchorFreeOutput)
        objectness, best = output.objectness.topk(output.embeddings.shape[1])
        boxes, logits = self.refiner(output.refiner_maps, take_boxes(output.boxes, best))
        embeddings = take_boxes(output.embeddings, best // SUBDIVISIONS**2)
        return HeadOutput(boxes, objectness ** (1 - FIT_POWER) * logits.sigmoid() ** FIT_POWER, embeddings)


def _cell_by_cell(fine_map: Tensor) -> Tensor:
    """From (B, 2H, 2W, C) to (B, K, C), with the positions of one cell side by side."""
    in_cells = fine_map.unflatten(2, (-1, SUBDIVISIONS)).unflatten(1, (-1, SUBDIVISIONS))
    return in_cells.transpose(2, 3).flatten(1, 4)


def _positions(rows: int, columns: int, device: torch.device) -> Tensor:
    """The x and y (K, 2) of the middle of each fine position, in cells."""
    x, y = ((torch.arange(count * SUBDIVISIONS, device=device) + 0.5) / SUBDIVISIONS for count in (columns, rows))
    return _cell_by_cell(torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)[None])[0]


def _as_fractions(points: Tensor, rows: int, columns: int) -> Tensor:
    return torch.stack([points[..., 0] / columns, points[..., 1] / rows], dim=-1)
