"""The last 1 x 1 convolution of YOLO9000, held as rows that are computed only when something reads them.

Shapes: B images, a grid of H x W cells, A anchors, D features, N nodes. An image has H * W * A boxes, in that order.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolo9000.tree_softmax import TreeSoftmax
from yolo9000.wordtree import WordTree

MAX_LOG_SCALE = 10.0  # a box e^10 times its anchor is wrong anyway; larger ones would overflow an IoU


class Boxes(NamedTuple):
    offsets: Tensor  # (B, boxes, 4) sigmoid(tx), sigmoid(ty), tw, th
    objectness: Tensor  # (B, boxes)
    corners: Tensor  # (B, boxes, 4) x1, y1, x2, y2 in fractions of the input. They carry no gradient


class ClassRows(NamedTuple):
    """The head's rows for U nodes."""

    weight: Tensor  # (A, U, D)
    bias: Tensor  # (A, U)

    def logits(self, features: Tensor, anchors: Tensor) -> Tensor:
        """(K, U) for K boxes, from their cells' features (K, D) and their anchors (K,)."""
        logits = features.new_empty(len(features), self.bias.shape[1])
        for anchor, (weight, bias) in enumerate(zip(self.weight, self.bias, strict=True)):
            chosen = (anchors == anchor).nonzero()[:, 0]
            logits[chosen] = torch.addmm(bias, features[chosen], weight.T)
        return logits


class WordTreeHead(nn.Module):
    anchors: Tensor  # (A, 2) width and height in cells

    def __init__(self, channels: int, anchors: Tensor, tree: WordTree, reach: float = 1) -> None:
        """A box's centre may lie anywhere in a square of `reach` cells a side, round its own cell."""
        super().__init__()
        self.tree, self.softmax, self.reach = tree, TreeSoftmax(tree), reach
        self.register_buffer("anchors", anchors.float())

        def rows(count: int) -> tuple[nn.Parameter, nn.Parameter]:
            weight = torch.empty(len(anchors), count, channels).normal_(std=(2 / channels) ** 0.5)
            return nn.Parameter(weight), nn.Parameter(torch.zeros(len(anchors), count))

        self.box_weight, self.box_bias = rows(5)
        self.class_weight, self.class_bias = rows(len(tree))

    @torch.no_grad()
    def start_quietly(self, objectness: float) -> None:
        """Every box is its anchor, with this objectness, and siblings are equally likely."""
        self.box_weight.zero_()
        self.class_weight.mul_(0.01)
        self.box_bias[:, 4] = math.log(objectness / (1 - objectness))

    def corners_around(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        """(..., 4) in cells, from the corner of a box's own cell."""
        centres = offsets[..., :2] * self.reach - (self.reach - 1) / 2
        halves = anchors * offsets[..., 2:].clamp(max=MAX_LOG_SCALE).exp() / 2
        return torch.cat([centres - halves, centres + halves], dim=-1)

    def confidence(self, objectness: Tensor) -> Tensor:
        """The factor on P(class) in a score. Where cells share an object, objectness tells less, and counts less."""
        return objectness if self.reach == 1 else objectness.sqrt()

    def boxes(self, features: Tensor) -> Boxes:
        """Every box of the features (B, H, W, D)."""
        raw = nn.functional.linear(features, self.box_weight.flatten(0, 1), self.box_bias.flatten())
        raw = raw.unflatten(-1, (len(self.anchors), 5))
        offsets = torch.cat([raw[..., :2].sigmoid(), raw[..., 2:4]], dim=-1)
        with torch.no_grad():
            rows, columns = (torch.arange(count, device=raw.device) for count in features.shape[1:3])
            x, y = torch.meshgrid(columns, rows, indexing="xy")
            corners = self.corners_around(offsets, self.anchors) + torch.stack([x, y, x, y], dim=-1)[:, :, None]
            corners[..., 0::2] /= len(columns)
            corners[..., 1::2] /= len(rows)
        return Boxes(offsets.flatten(1, 3), raw[..., 4].sigmoid().flatten(1), corners.flatten(1, 3))

    def class_rows(self, nodes: Tensor) -> ClassRows:
        anchors = torch.arange(len(self.anchors), device=nodes.device)
        return ClassRows(*self._gather(anchors[:, None], nodes))

    def log_probability(self, features: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """log P(label), (T,), for T boxes, counted through the batch, and a node for each."""
        rows, anchors = self.softmax.path_rows(labels), boxes % len(self.anchors)
        cells = features.flatten(0, 2).index_select(0, boxes // len(self.anchors))
        weight, bias = self._gather(anchors[:, None], rows.nodes)
        return rows.log_probability(torch.baddbmm(bias[..., None], weight, cells[..., None]))[:, 0]

    def log_probability_everywhere(self, features: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        """log P(label), (L, boxes), at every box of L images of the batch, for one node each."""
        rows, anchors = self.softmax.path_rows(labels), torch.arange(len(self.anchors), device=labels.device)
        weight, bias = self._gather(anchors, rows.nodes[..., None])  # (L, R, A, D)
        logits = torch.baddbmm(bias.flatten(1)[..., None], weight.flatten(1, 2), features[images].flatten(1, 2).mT)
        by_row = logits.unflatten(1, bias.shape[1:]).transpose(2, 3).flatten(2)
        return rows.log_probability(by_row)

    def _gather(self, anchors: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (..., D) and biases (...) for anchors and nodes that broadcast to (...)."""
        index = anchors * len(self.tree) + nodes
        weight = self.class_weight.flatten(0, 1).index_select(0, index.flatten())
        bias = self.class_bias.flatten().index_select(0, index.flatten())
        return weight.view(*index.shape, weight.shape[1]), bias.view(index.shape)
