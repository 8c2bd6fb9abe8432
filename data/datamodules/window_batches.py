"""The training batches of `data.fit=area`: square windows of images that have kept their shape."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from espalier.loading.sampling import Draw
from espalier.records import Records
from espalier.vision.images import read_record_image, record_size
from espalier.vision.transforms import resize_to_area

from ..augmentation import UNCHANGED
from ..windows import View, X, Y
from .joint_batches import Example, TrainBatches

UNZOOMED_SHARE = 0.3  # of the windows. Zooming blurs a feature map, and evaluation sees sharp ones
CENTRING_SLACK = 0.3  # a chosen object lies at most so far from its window's middle, as a share of the window's side
MOSAIC_SEAMS = (0.3, 0.7)  # lie between these shares of the side


class ObjectSampler:
    """Draws a class evenly, and then one of its objects."""

    def __init__(self, records: Records) -> None:
        table = records.box_table()
        objects = np.flatnonzero(~table.ignore)
        objects = objects[np.argsort(table.classes[objects], kind="stable")]
        _, self._starts, self._counts = np.unique(table.classes[objects], return_index=True, return_counts=True)
        self._rows = table.images[objects]
        self._centres = (table.corners[objects, :2] + table.corners[objects, 2:]) / 2

    def __call__(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """The row of the object's image, and the object's centre in pixels."""
        chosen_class = rng.integers(len(self._counts))
        chosen = self._starts[chosen_class] + rng.integers(self._counts[chosen_class])
        return int(self._rows[chosen]), self._centres[chosen]


@dataclass(frozen=True, kw_only=True)
class WindowBatches(TrainBatches):
    window: float  # its side, as a share of the input size
    balance: float  # the share of the windows that `ObjectSampler` places

    @cached_property
    def _draw_object(self) -> ObjectSampler:
        return ObjectSampler(self.boxes)

    def _example(self, draw: Draw, side: int) -> Example:
        rng = np.random.default_rng(draw.seed)
        cells = max(2, round(self.window * side / self.inputs.cell))
        grid = np.array([cells, cells])
        if not draw.has_boxes:
            view = self._whole_image(draw, side, grid, rng)
        elif rng.random() < self.augmentation.mosaic:
            view = self._mosaic(draw.row, side, grid, rng)
        else:
            view = self._window(draw.row, side, grid, rng)
        view = self._reoriented(view, rng)

        image, *thumbnail = (layer.contiguous().numpy() for layer in view.layers)
        colour_change = UNCHANGED if self.inputs.cache else self.augmentation.draw_colours(rng)
        example = Example(
            image, colour_change, view.boxes / cells, view.classes.tolist(), self.label_of(draw), *thumbnail
        )
        return self.finish(example, draw, rng)

    def _window(self, row: int, side: int, grid: np.ndarray, rng: np.random.Generator) -> View:
        """Anywhere in the image of `row`, or else around an object of any image."""
        if rng.random() < self.balance:
            row, centre_in_pixels = self._draw_object(rng)
            view, scale = self._view(self.boxes, row, side)
            centre = centre_in_pixels * scale + rng.uniform(-CENTRING_SLACK, CENTRING_SLACK, 2) * grid
        else:
            view, _ = self._view(self.boxes, row, side)
            centre = rng.random(2) * view.grid
        return view.window(grid, self._draw_zoom(rng), centre)

    def _mosaic(self, row: int, side: int, grid: np.ndarray, rng: np.random.Generator) -> View:
        """Windows of four images, which meet at a random point."""
        left, top = (rng.uniform(*MOSAIC_SEAMS, 2) * grid).round().astype(int).clip(1, grid - 1)
        tile_grids = [(width, height) for height in (top, grid[Y] - top) for width in (left, grid[X] - left)]
        rows = rng.permutation([row, *rng.integers(len(self.boxes), size=3)]).tolist()
        tiles = [self._window(row, side, np.array(tile), rng) for row, tile in zip(rows, tile_grids, strict=True)]
        return tiles[0].joined(tiles[1], X).joined(tiles[2].joined(tiles[3], X), Y)

    def _whole_image(self, draw: Draw, side: int, grid: np.ndarray, rng: np.random.Generator) -> View:
        """A label-only image, shrunk to about the window, since its object may be anywhere."""
        view, _ = self._view(self.records_of(draw), draw.row, side)
        if not self.learns_boxes(draw):
            view = view._replace(boxes=view.boxes[:0], classes=view.classes[:0])
        return view.window(grid, grid.max() / view.grid.max() * self._draw_zoom(rng), view.grid / 2)

    def _draw_zoom(self, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < UNZOOMED_SHARE:
            return np.ones(2)
        jitter = self.augmentation.jitter
        return self.augmentation.zoom ** rng.uniform(-1, 1) * (1 + rng.uniform(-jitter, jitter, 2))

    def _reoriented(self, view: View, rng: np.random.Generator) -> View:
        if rng.random() < self.augmentation.flip:
            view = view.flipped(X)
        if rng.random() < self.augmentation.vertical_flip:
            view = view.flipped(Y)
        if self.augmentation.quarter_turns:
            for _ in range(rng.integers(4)):
                view = view.turned()
        return view

    def _view(self, records: Records, row: int, side: int) -> tuple[View, np.ndarray]:
        """A whole image, and the factors that turn its pixels into cells."""
        record = records[row]
        if self.inputs.cache:
            layers = [layer for layer in self.inputs.cached_features(records.path(row)) if layer is not None]
            grid = np.array(layers[0].shape[1::-1])
            image_size = record.size if all(record.size) else record_size(records.root, record)
        else:
            pixels, image_size, _ = read_record_image(records.root, record, side)
            resized = resize_to_area(pixels, side, self.inputs.cell)
            grid = (np.array(resized.shape[1::-1]) / self.inputs.cell).round().astype(int)
            in_whole_cells = cv2.resize(resized, (grid * self.inputs.cell).tolist())  # a strip's clipped sides are not
            layers = [torch.from_numpy(in_whole_cells)]

        corners, classes = self.objects_of(record)
        scale = grid / image_size
        return View(layers, grid, corners * np.tile(scale, 2), np.array(classes, int)), scale
