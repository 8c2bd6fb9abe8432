"""Cutting, joining and turning views: the augmentation that works on pixels and on cached feature maps alike."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.vision.boxes import areas

MIN_VISIBLE_SHARE = 0.3  # of a box's area. An object of which a window holds less is not trained on
LARGE_OBJECT = 1.5  # windows. An object counts as no larger, or one that fills the window would become background
X, Y = 0, 1


class View(NamedTuple):
    """An image or a part of one, on a grid of cells."""

    layers: list[Tensor]  # (H, W, C) each, with a whole number of pixels for each cell
    grid: np.ndarray  # the columns and the rows of cells
    boxes: np.ndarray  # (N, 4) as x1, y1, x2, y2, in cells
    classes: np.ndarray  # (N,)

    def window(self, grid: np.ndarray, zoom: np.ndarray, centre: np.ndarray) -> View:
        """A part of this view. Where the view is too small to fill it, the rest has the view's mean value.

        Args:
            grid: The columns and rows of the result.
            zoom: The factors by which widths and heights grow.
            centre: The window lies as near to this point as it can without leaving the view.
        """
        span = np.clip((grid / zoom).round(), 1, self.grid).astype(int)
        start = np.clip((centre - span / 2).round(), 0, self.grid - span).astype(int)
        is_whole_side = span == self.grid
        filled = np.where(is_whole_side, np.clip((span * zoom).round(), 1, grid), grid).astype(int)

        layers = []
        for layer in self.layers:
            cell = len(layer) // self.grid[Y]
            (left, top), (right, bottom) = start * cell, (start + span) * cell
            part = _resized(layer[top:bottom, left:right], filled * cell)
            layers.append(_padded(part, grid * cell))

        boxes = (self.boxes - np.tile(start, 2)) * np.tile(filled / span, 2)
        visible = boxes.clip(0, np.tile(filled, 2))
        kept = areas(visible) > MIN_VISIBLE_SHARE * np.minimum(areas(boxes), LARGE_OBJECT * grid.prod())
        return View(layers, grid, visible[kept], self.classes[kept])

    def flipped(self, axis: int) -> View:
        """Mirrored along `X`, from left to right, or along `Y`."""
        boxes = self.boxes.copy()
        boxes[:, [axis, axis + 2]] = self.grid[axis] - self.boxes[:, [axis + 2, axis]]
        return self._replace(layers=[layer.flip(1 - axis) for layer in self.layers], boxes=boxes)

    def turned(self) -> View:
        """By a quarter turn, clockwise."""
        layers = [layer.transpose(0, 1) for layer in self.layers]
        return View(layers, self.grid[::-1], self.boxes[:, [1, 0, 3, 2]], self.classes).flipped(X)

    def joined(self, other: View, axis: int) -> View:
        """With `other` on its right for `X`, or below it for `Y`."""
        along = np.eye(2, dtype=int)[axis]
        layers = [torch.cat(pair, dim=1 - axis) for pair in zip(self.layers, other.layers, strict=True)]
        boxes = np.concatenate([self.boxes, other.boxes + np.tile(self.grid * along, 2)])
        return View(layers, self.grid + other.grid * along, boxes, np.concatenate([self.classes, other.classes]))


def _resized(layer: Tensor, size: np.ndarray) -> Tensor:
    """Bytes stay bytes. Other numbers become float32, in which a CPU can compute."""
    if layer.is_floating_point():
        layer = layer.float()
    width, height = size.tolist()
    if layer.shape[:2] == (height, width):
        return layer
    as_batch = layer.contiguous()[None].permute(0, 3, 1, 2)
    return F.interpolate(as_batch, (height, width), mode="bilinear")[0].permute(1, 2, 0)


def _padded(layer: Tensor, size: np.ndarray) -> Tensor:
    width, height = size.tolist()
    if layer.shape[:2] == (height, width):
        return layer
    canvas = layer.float().mean((0, 1)).to(layer.dtype).repeat(height, width, 1)
    canvas[: layer.shape[0], : layer.shape[1]] = layer
    return canvas
