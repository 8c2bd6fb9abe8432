"""Batches of foreground and background regions, for fine-tuning the region network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.utils.data import Dataset

from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Records
from espalier.settings.validation import Fraction, Settings
from rcnn_context.detector.box_regression import apply_deltas, encode_deltas
from rcnn_context.detector.inputs import CachedInputs
from rcnn_context.detector.loss import RegionTargets
from rcnn_context.detector.objects import Objects

NEAR_MISS_IOU = 0.2  # a background region that overlaps an object by more is a near miss
DELTA_TARGET_IOU = 0.35  # a region that overlaps an object by more learns the box deltas to it
JITTER_STD = (0.15, 0.15, 0.25, 0.25)  # of the box deltas that move a jittered copy of an object


class SamplingSettings(Settings):
    foreground: PositiveInt
    background: PositiveInt
    foreground_iou: Fraction
    near_misses: NonNegativeInt
    jittered: NonNegativeInt


class RegionBatch(NamedTuple):
    sources: list[Tensor]  # of each image: see `RegionNetwork.source`
    boxes: list[Tensor]  # of each image: (regions, 4) in fractions of it
    targets: RegionTargets
    rows: list[int]  # of the images in their records


class _ImageSample(NamedTuple):
    source: Tensor
    boxes: Tensor
    targets: RegionTargets


@dataclass(frozen=True)
class RegionBatches(Dataset):
    records: Records
    classes: Sequence[str]
    inputs: CachedInputs
    settings: SamplingSettings

    def __getitem__(self, plan: BatchPlan | range) -> RegionBatch:
        """A range of rows is a validation batch. Its rows seed its draws, so it is the same every time."""
        draws = plan.draws if isinstance(plan, BatchPlan) else [Draw(True, row, (row,)) for row in plan]
        samples = [self._sample(draw) for draw in draws]
        return RegionBatch(
            sources=[sample.source for sample in samples],
            boxes=[sample.boxes for sample in samples],
            targets=RegionTargets(
                classes=torch.cat([sample.targets.classes for sample in samples]),
                box_deltas=torch.cat([sample.targets.box_deltas for sample in samples]),
            ),
            rows=[draw.row for draw in draws],
        )

    def _sample(self, draw: Draw) -> _ImageSample:
        rng = np.random.default_rng(draw.seed)
        record = self.records[draw.row]
        image = self.inputs(self.records.root, record)
        objects = Objects.from_record(record, self.classes)

        jittered = _jittered_copies(objects.boxes, self.settings.jittered, rng)
        regions = np.vstack([image.proposals, objects.boxes, jittered])
        assigned, ious = objects.assign(regions)
        is_trainable = ~objects.is_ignored[assigned] if len(objects.boxes) else np.zeros(len(regions), bool)

        chosen = self._choose(ious, is_trainable, rng)
        boxes = regions[chosen]
        assigned = assigned[chosen]
        ious = ious[chosen]

        classes = np.full(len(boxes), len(self.classes))  # the background
        if len(objects.boxes):
            is_foreground = ious >= self.settings.foreground_iou
            classes[is_foreground] = objects.classes[assigned[is_foreground]]

        deltas = np.full(boxes.shape, np.nan, np.float32)
        has_deltas = is_trainable[chosen] & (ious > DELTA_TARGET_IOU)
        deltas[has_deltas] = encode_deltas(boxes[has_deltas], objects.boxes[assigned[has_deltas]])

        # The network mirrors a region whose x1 and x2 are swapped. Its object then lies the other way.
        is_mirrored = rng.random(len(boxes)) < 0.5
        boxes[is_mirrored] = boxes[is_mirrored][:, [2, 1, 0, 3]]
        deltas[is_mirrored, 0] *= -1

        targets = RegionTargets(torch.from_numpy(classes), torch.from_numpy(deltas))
        return _ImageSample(image.source, image.as_fractions(boxes), targets)

    def _choose(self, ious: np.ndarray, is_trainable: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The indices of the regions to train on.

        Every image gives the same number. So each region of a step weighs the same, on any number of devices.
        """
        settings = self.settings
        is_on_object = ious >= settings.foreground_iou
        is_near_miss = ~is_on_object & (ious > NEAR_MISS_IOU)
        foreground = _draw_indices(is_on_object & is_trainable, settings.foreground, rng)
        near_misses = _draw_indices(is_near_miss, min(settings.near_misses, settings.background), rng)

        missing_count = settings.foreground + settings.background - len(foreground) - len(near_misses)
        can_fill_up = is_on_object if is_on_object.all() else ~is_on_object  # a tiny image may have no background
        return np.concatenate([foreground, near_misses, _draw_indices(can_fill_up, missing_count, rng)])


def _draw_indices(is_eligible: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of the eligible indices, which repeat if there are too few. If none is eligible, none."""
    eligible = np.flatnonzero(is_eligible)
    if len(eligible) == 0:
        return eligible
    return np.resize(rng.permutation(eligible), count)


def _jittered_copies(boxes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 4) Copies of the boxes, each moved and scaled at random. If there are no boxes, none."""
    if len(boxes) == 0:
        return boxes
    copies = np.resize(rng.permutation(boxes), (count, 4))
    return apply_deltas(copies, rng.normal(0, JITTER_STD, copies.shape))
