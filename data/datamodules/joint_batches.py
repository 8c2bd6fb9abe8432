"""From records to the tensors of a batch. An item of these data sets is a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from espalier.loading.batches import EvalBatch, Targets, TrainBatch
from espalier.loading.inputs import BatchInputs
from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Record, Records
from espalier.vision.images import read_record_image, record_size
from espalier.vision.transforms import Fit, ResizeTransform, resize_all

from ..augmentation import UNCHANGED, Augmentation, ColourChange, recolour
from ..plug_ins import CustomAugmentation

MIN_BOX_SIDE = 0.001  # of the input. Darknet drops boxes that are thinner
PIXELS = BatchInputs(size=0)  # training takes its sizes from each `BatchPlan`


class Example(NamedTuple):
    """One augmented training image."""

    image: np.ndarray  # RGB bytes whose colours are not yet changed, or a feature map
    colour_change: ColourChange
    boxes: np.ndarray  # (N, 4) in fractions of the input
    box_classes: list[int]
    label: int | None  # the class of a label-only image
    thumbnail: np.ndarray | None = None  # beside a feature map


@dataclass(frozen=True)
class TrainBatches(Dataset):
    """Whole images on a square, as darknet makes them."""

    boxes: Records  # the images with boxes
    labels: Records  # the label-only images
    class_index: dict[str, int]
    augmentation: Augmentation
    fit: Fit
    max_boxes: int | None
    inputs: BatchInputs = PIXELS
    gpu_recolours: bool = False  # then a batch carries its colour changes, for the datamodule to make
    custom_augmentation: CustomAugmentation | None = None

    def __getitem__(self, plan: BatchPlan) -> TrainBatch:
        examples = [self._example(draw, plan.size) for draw in plan.draws]
        if self.gpu_recolours and not self.inputs.cache:
            images = [example.image for example in examples]
            changes = torch.tensor([example.colour_change for example in examples], dtype=torch.float32)
        else:
            images = [recolour(example.image, example.colour_change) for example in examples]
            changes = None
        thumbnails = [example.thumbnail for example in examples if example.thumbnail is not None]
        stacked_thumbnails = torch.from_numpy(np.stack(thumbnails)) if thumbnails else None
        return TrainBatch(torch.from_numpy(np.stack(images)), _targets(examples), changes, stacked_thumbnails)

    def _example(self, draw: Draw, side: int) -> Example:
        rng = np.random.default_rng(draw.seed)
        records = self.records_of(draw)
        record = records[draw.row]

        colour_change: ColourChange = UNCHANGED
        thumbnail = None
        if self.inputs.cache:
            image_size = record_size(records.root, record)
            transform = self.augmentation.draw_transform(image_size, self.fit, rng)
            features = self.inputs.cached_features(records.root / record.file)
            image = transform.apply_to_cells(features.maps.numpy())
            if features.thumbnails is not None:
                thumbnail = transform.apply_to_cells(features.thumbnails.numpy())
        else:
            pixels, image_size, _ = read_record_image(records.root, record, side)
            transform = self.augmentation.draw_transform(image_size, self.fit, rng)
            colour_change = self.augmentation.draw_colours(rng)
            image = transform.apply(pixels, side, self.fit)

        corners, classes = self.objects_of(record if self.learns_boxes(draw) else record._replace(boxes=()))
        boxes = transform.to_canvas(corners, image_size)
        return self.finish(Example(image, colour_change, boxes, classes, self.label_of(draw), thumbnail), draw, rng)

    def records_of(self, draw: Draw) -> Records:
        return self.boxes if draw.has_boxes else self.inputs.pseudo_boxed or self.labels

    def learns_boxes(self, draw: Draw) -> bool:
        return draw.has_boxes or bool(self.inputs.pseudo_boxed and self.inputs.pseudo_boxed[draw.row].boxes)

    def objects_of(self, record: Record) -> tuple[np.ndarray, list[int]]:
        """The corners (N, 4) in pixels and the classes of the boxes that are not ignored."""
        objects = [box for box in record.boxes if not box.ignore]
        corners = np.array([(box.x1, box.y1, box.x2, box.y2) for box in objects]).reshape(-1, 4)
        return corners, [self.class_index[box.label] for box in objects]

    def label_of(self, draw: Draw) -> int | None:
        return None if self.learns_boxes(draw) else self.class_index[self.labels[draw.row].labels[0]]

    def finish(self, example: Example, draw: Draw, rng: np.random.Generator) -> Example:
        """After the user's own augmentation, and with only the boxes that will be trained on."""
        image = example.image
        boxes = example.boxes
        visible = np.flatnonzero(_is_visible(boxes))
        if self.custom_augmentation:
            side = len(image)
            image, moved_boxes = self.custom_augmentation(image, boxes[visible] * side, draw)
            boxes[visible] = moved_boxes / side
            visible = np.flatnonzero(_is_visible(boxes))

        kept = rng.permutation(visible)[: self.max_boxes]
        box_classes = [example.box_classes[index] for index in kept]
        return example._replace(image=image, boxes=boxes[kept], box_classes=box_classes)


def _is_visible(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_BOX_SIDE


def _targets(examples: Sequence[Example]) -> Targets:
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
    inputs: BatchInputs
    fit: Fit

    def __getitem__(self, rows: Sequence[int]) -> EvalBatch:
        root = self.records.root
        records = [self.records[row] for row in rows]
        if self.inputs.cache:
            maps, thumbnails = self.inputs.cached_batch([root / record.file for record in records])
            sizes = [record_size(root, record) for record in records]
            return EvalBatch(maps, self.source, list(rows), [ResizeTransform()] * len(records), sizes, thumbnails)
        images = [read_record_image(root, record, self.inputs.size) for record in records]
        canvases, transforms = resize_all(images, self.inputs.size, self.fit, self.inputs.cell)
        sizes = [image.size for image in images]
        return EvalBatch(torch.from_numpy(canvases), self.source, list(rows), transforms, sizes)
