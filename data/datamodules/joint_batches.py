"""From records to the tensors of a batch. An item of these data sets is a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from espalier.loading.batches import EvalBatch, Targets, TrainBatch
from espalier.loading.feature_cache import FeatureCache
from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Records
from espalier.vision.images import read_record_image, record_size
from espalier.vision.transforms import Fit, ResizeTransform, resize_all

from ..augmentation import UNCHANGED, Augmentation, ColourChange, recolour
from ..plug_ins import CustomAugmentation

MIN_BOX_SIDE = 0.001  # of the input. Darknet drops boxes that are thinner


class _Example(NamedTuple):
    """One augmented training image."""

    image: np.ndarray  # RGB bytes whose colours are not yet changed, or a feature map
    colour_change: ColourChange
    boxes: np.ndarray  # (N, 4) in fractions of the input
    box_classes: list[int]
    label: int | None  # the class of a label-only image


@dataclass(frozen=True)
class TrainBatches(Dataset):
    boxes: Records  # the images with boxes
    labels: Records  # the label-only images
    class_index: dict[str, int]
    augmentation: Augmentation
    fit: Fit
    max_boxes: int
    features: FeatureCache | None = None  # a frozen backbone's feature maps, which stand in for the images
    gpu_recolours: bool = False  # then a batch carries its colour changes, for the datamodule to make
    custom_augmentation: CustomAugmentation | None = None

    def __getitem__(self, plan: BatchPlan) -> TrainBatch:
        examples = [self._example(draw, plan.size) for draw in plan.draws]
        if self.gpu_recolours and not self.features:
            images = [example.image for example in examples]
            changes = torch.tensor([example.colour_change for example in examples], dtype=torch.float32)
        else:
            images = [recolour(example.image, example.colour_change) for example in examples]
            changes = None
        return TrainBatch(torch.from_numpy(np.stack(images)), _targets(examples), changes)

    def _example(self, draw: Draw, side: int) -> _Example:
        rng = np.random.default_rng(draw.seed)
        records = self.boxes if draw.has_boxes else self.labels
        record = records[draw.row]

        colour_change: ColourChange = UNCHANGED
        if self.features:
            image_size = record_size(records.root, record)
            transform = self.augmentation.draw_transform(image_size, self.fit, rng)
            (feature_map,) = self.features.get([records.root / record.file])
            image = transform.apply_to_cells(feature_map)
        else:
            pixels, image_size, _ = read_record_image(records.root, record, side)
            transform = self.augmentation.draw_transform(image_size, self.fit, rng)
            colour_change = self.augmentation.draw_colours(rng)
            image = transform.apply(pixels, side, self.fit)

        objects = [box for box in record.boxes if not box.ignore] if draw.has_boxes else []
        corners = np.array([(box.x1, box.y1, box.x2, box.y2) for box in objects])
        boxes = transform.to_canvas(corners, image_size)
        visible = np.flatnonzero(_is_visible(boxes))
        if self.custom_augmentation:
            image, moved_boxes = self.custom_augmentation(image, boxes[visible] * side, draw)
            boxes[visible] = moved_boxes / side
            visible = np.flatnonzero(_is_visible(boxes))

        kept = rng.permutation(visible)[: self.max_boxes]
        box_classes = [self.class_index[objects[index].label] for index in kept]
        label = None if draw.has_boxes else self.class_index[record.labels[0]]
        return _Example(image, colour_change, boxes[kept], box_classes, label)


def _is_visible(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_BOX_SIDE


def _targets(examples: Sequence[_Example]) -> Targets:
    box_classes: list[int] = []
    box_images: list[int] = []
    label_classes = []
    label_images = []
    for position, example in enumerate(examples):
        box_classes += example.box_classes
        box_images += [position] * len(example.boxes)
        if example.label is not None:
            label_classes.append(example.label)
            label_images.append(position)
    return Targets(
        boxes=torch.from_numpy(np.concatenate([example.boxes for example in examples])).float(),
        box_classes=torch.tensor(box_classes, dtype=torch.long),
        box_images=torch.tensor(box_images, dtype=torch.long),
        label_classes=torch.tensor(label_classes, dtype=torch.long),
        label_images=torch.tensor(label_images, dtype=torch.long),
    )


@dataclass(frozen=True)
class EvalBatches(Dataset):
    records: Records
    source: Literal["boxes", "labels"]
    size: int
    fit: Fit
    features: FeatureCache | None = None  # a frozen backbone's feature maps, which stand in for the images

    def __getitem__(self, rows: Sequence[int]) -> EvalBatch:
        root = self.records.root
        records = [self.records[row] for row in rows]
        if self.features:
            inputs = np.stack(self.features.get([root / record.file for record in records]))
            transforms = [ResizeTransform()] * len(records)
            sizes = [record_size(root, record) for record in records]
        else:
            images = [read_record_image(root, record, self.size) for record in records]
            inputs, transforms = resize_all(images, self.size, self.fit)
            sizes = [image.size for image in images]
        return EvalBatch(torch.from_numpy(inputs), self.source, list(rows), transforms, sizes)
