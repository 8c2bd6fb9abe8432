"""Batches of foreground and background regions, for fine-tuning the region network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Record, Records
from espalier.settings.validation import Fraction, Settings
from espalier.vision.boxes import iou_matrix
from rcnn_context.detector.box_regression import shifted, shifts_between
from rcnn_context.detector.inputs import CachedViews

NEAR_MISS_IOU = 0.2
SHIFT_IOU = 0.35  # regions that overlap an object by more learn the way to it
JITTER = (0.15, 0.15, 0.25, 0.25)  # the spread of a jittered box's shifts
SHIFT_SCALE = 5  # brings shifts to about 1


class SamplingSettings(Settings):
    foreground: PositiveInt
    background: PositiveInt
    foreground_iou: Fraction
    near_misses: NonNegativeInt
    jittered: NonNegativeInt


class RegionBatch(NamedTuple):
    sources: list[Tensor]
    boxes: list[Tensor]  # of each source, in fractions of it
    classes: Tensor  # of all regions. The background is the last class
    shifts: Tensor  # (regions, 4) to each one's object; NaN where there is none near
    rows: list[int]


class Objects(NamedTuple):
    """An image's truth."""

    boxes: np.ndarray
    classes: np.ndarray
    ignore: np.ndarray

    @classmethod
    def of(cls, record: Record, classes: Sequence[str]) -> Objects:
        known = [box for box in record.boxes if box.label in classes and box.x2 > box.x1 and box.y2 > box.y1]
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
        sources, boxes, classes, shifts = zip(*map(self._sample, draws), strict=True)
        return RegionBatch(
            list(sources), list(boxes), torch.cat(classes), torch.cat(shifts), [draw.row for draw in draws]
        )

    def _sample(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        record, rng, settings = self.records[draw.row], np.random.default_rng(draw.seed), self.settings
        view, objects = self.views(self.records.root, record), Objects.of(record, self.classes)
        copies = np.resize(rng.permutation(objects.boxes), (settings.jittered * bool(len(objects.boxes)), 4))
        regions = np.vstack([view.proposals, objects.boxes, shifted(copies, rng.normal(0, JITTER, copies.shape))])
        nearest, overlaps = objects.nearest(regions)
        counts = ~np.append(objects.ignore, True)[nearest]

        chosen = self._choose(overlaps, counts, rng)
        boxes, nearest, overlaps, counts = regions[chosen], nearest[chosen], overlaps[chosen], counts[chosen]
        is_object = overlaps >= settings.foreground_iou
        classes = np.where(is_object, np.append(objects.classes, 0)[nearest], len(self.classes))
        shifts, is_near = np.full(boxes.shape, np.nan, np.float32), counts & (overlaps > SHIFT_IOU)
        shifts[is_near] = shifts_between(boxes[is_near], objects.boxes[nearest[is_near]])

        is_mirrored = rng.random(len(boxes)) < 0.5
        boxes[is_mirrored] = boxes[is_mirrored][:, [2, 1, 0, 3]]
        shifts[is_mirrored, 0] *= -1
        return view.source, view.fractions(boxes), torch.from_numpy(classes), torch.from_numpy(shifts)

    def _choose(self, overlaps: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Every image gives the same number, so that each region of a step weighs the same on any devices."""
        settings, is_object = self.settings, overlaps >= self.settings.foreground_iou

        def some(is_eligible: np.ndarray, count: int) -> np.ndarray:
            return np.resize(rng.permutation(np.flatnonzero(is_eligible)), count * is_eligible.any())

        foreground = some(is_object & counts, settings.foreground)
        near = some(~is_object & (overlaps > NEAR_MISS_IOU), min(settings.near_misses, settings.background))
        rest = settings.foreground + settings.background - len(foreground) - len(near)
        return np.concatenate([foreground, near, some(~is_object | is_object.all(), rest)])


def fine_tuning_loss(logits: Tensor, shifts: Tensor, batch: RegionBatch, shift_weight: float) -> dict[str, Tensor]:
    errors = (shifts - SHIFT_SCALE * batch.shifts.nan_to_num()).abs() * ~batch.shifts.isnan()
    return {"class": F.cross_entropy(logits, batch.classes), "shift": shift_weight * errors.mean()}
