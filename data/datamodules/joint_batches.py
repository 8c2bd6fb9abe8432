"""From records to the tensors of a batch. An item of these data sets is a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch.utils.data import Dataset

from espalier.loading.batches import EvalBatch, Targets, TrainBatch
from espalier.loading.feature_cache import FeatureCache
from espalier.loading.sampling import BatchPlan
from espalier.records import Records
from espalier.vision.images import read_record_image, record_size
from espalier.vision.transforms import Fit, ResizeTransform, resize_all

from ..augmentation import Augmentation, recolour

MIN_BOX_SIDE = 0.001  # of the input; darknet drops truths that are thinner


@dataclass(frozen=True)
class TrainBatches(Dataset):
    boxes: Records
    labels: Records
    class_index: dict[str, int]
    augmentation: Augmentation
    fit: Fit
    max_boxes: int
    maps: FeatureCache | None = None  # a frozen backbone's, to stand in for the images
    leaves_colours: bool = False  # to the GPU

    def __getitem__(self, plan: BatchPlan) -> TrainBatch:
        images, colours, truths, labels = [], [], [], []
        for position, draw in enumerate(plan.draws):
            records, rng = self.boxes if draw.has_boxes else self.labels, np.random.default_rng(draw.seed)
            record = records[draw.row]
            if self.maps:
                size = record_size(records.root, record)
                transform = self.augmentation.place(size, self.fit, rng)
                images.append(transform.apply_to_cells(self.maps.get([records.root / record.file])[0]))
            else:
                pixels, size, _ = read_record_image(records.root, record, plan.size)
                transform = self.augmentation.place(size, self.fit, rng)
                colours.append(self.augmentation.draw_colours(rng))
                painted = transform.apply(pixels, plan.size, self.fit)
                images.append(painted if self.leaves_colours else recolour(painted, colours[-1]))
            if not draw.has_boxes:
                labels.append((self.class_index[record.labels[0]], position))
                continue
            boxes = [box for box in record.boxes if not box.ignore]
            corners = transform.to_canvas(np.array([box[1:5] for box in boxes]), size)
            visible = np.flatnonzero((corners[:, 2:] - corners[:, :2]).min(1) >= MIN_BOX_SIDE)
            kept = rng.permutation(visible)[: self.max_boxes]
            truths += [(*corners[index], self.class_index[boxes[index].label], position) for index in kept]

        table = torch.tensor(truths, dtype=torch.float32).view(-1, 6)
        indices = (*table[:, 4:].long().T, *torch.tensor(labels, dtype=torch.long).view(-1, 2).T)
        targets = Targets(table[:, :4].contiguous(), *(column.contiguous() for column in indices))
        left = torch.tensor(colours, dtype=torch.float32) if colours and self.leaves_colours else None
        return TrainBatch(torch.from_numpy(np.stack(images)), targets, left)


@dataclass(frozen=True)
class EvalBatches(Dataset):
    records: Records
    source: Literal["boxes", "labels"]
    size: int
    fit: Fit
    maps: FeatureCache | None = None  # a frozen backbone's, to stand in for the images

    def __getitem__(self, rows: Sequence[int]) -> EvalBatch:
        if self.maps:
            maps = torch.from_numpy(np.stack(self.maps.get([self.records.path(row) for row in rows])))
            sizes = [record_size(self.records.root, self.records[row]) for row in rows]
            return EvalBatch(maps, self.source, list(rows), [ResizeTransform()] * len(rows), sizes)
        decoded_images = [read_record_image(self.records.root, self.records[row], self.size) for row in rows]
        images, transforms = resize_all(decoded_images, self.size, self.fit)
        sizes = [image.size for image in decoded_images]
        return EvalBatch(torch.from_numpy(images), self.source, list(rows), transforms, sizes)
