"""Batches of foreground and background regions, for fine-tuning the region network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.utils.data import Dataset

from espalier.boxes import iou_matrix
from espalier.records import Record, Records
from espalier.sampling import BatchPlan, Draw
from espalier.settings import Fraction, Settings
from rcnn_context.views import CachedViews


class SamplingSettings(Settings):
    foreground: PositiveInt
    background: PositiveInt
    foreground_iou: Fraction


class RegionBatch(NamedTuple):
    sources: list[Tensor]
    boxes: list[Tensor]  # of each source, in fractions of it
    classes: Tensor  # of all regions. The background is the last class
    rows: list[int]


class Objects(NamedTuple):
    """A picture's truth."""

    boxes: np.ndarray
    classes: np.ndarray
    ignore: np.ndarray

    @classmethod
    def of(cls, record: Record, classes: Sequence[str]) -> "Objects":
        known = [box for box in record.boxes if box.label in classes]
        return cls(
            np.array([box[1:5] for box in known]).reshape(-1, 4),
            np.array([classes.index(box.label) for box in known], int),
            np.array([box.ignore for box in known], bool),
        )

    def nearest(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each box, the object that it overlaps most, and by how much. 0 and 0 where there is no object."""
        overlaps = np.pad(iou_matrix(boxes, self.boxes), ((0, 0), (0, 1)))
        return overlaps.argmax(1), overlaps.max(1)


@dataclass(frozen=True)
class RegionBatches(Dataset):
    records: Records
    classes: Sequence[str]
    views: CachedViews
    settings: SamplingSettings

    def __getitem__(self, plan: BatchPlan | range) -> RegionBatch:
        """A range of rows is a validation batch, which is the same every time."""
        draws = plan.draws if isinstance(plan, BatchPlan) else [Draw(True, row, (row,)) for row in plan]
        sources, boxes, classes = zip(*map(self._sample, draws), strict=True)
        return RegionBatch(list(sources), list(boxes), torch.cat(classes), [draw.row for draw in draws])

    def _sample(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
        record, rng, settings = self.records[draw.row], np.random.default_rng(draw.seed), self.settings
        view, objects = self.views(self.records.root, record), Objects.of(record, self.classes)
        regions = np.vstack([view.proposals, objects.boxes])
        nearest, overlaps = objects.nearest(regions)
        is_object = overlaps >= settings.foreground_iou
        is_foreground = is_object & ~np.append(objects.ignore, True)[nearest]
        # Every picture gives the same number, so that each region of a step weighs the same on any devices.
        foreground = np.resize(
            rng.permutation(np.flatnonzero(is_foreground)), settings.foreground * is_foreground.any()
        )
        others = rng.permutation(np.flatnonzero(~is_object) if not is_object.all() else len(regions))
        chosen = np.concatenate(
            [foreground, np.resize(others, settings.foreground + settings.background - len(foreground))]
        )
        classes = np.where(is_object, np.append(objects.classes, 0)[nearest], len(self.classes))[chosen]
        boxes = np.where(rng.random((len(chosen), 1)) < 0.5, regions[chosen][:, [2, 1, 0, 3]], regions[chosen])
        return view.source, view.fractions(boxes), torch.from_numpy(classes)
