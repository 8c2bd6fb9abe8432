"""The datamodule of joint training: pictures with boxes, mixed with pictures that have only a label."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader

from espalier.cache import Cache
from espalier.datamodule import DataModule, DetectionData, Split
from espalier.errors import UserError
from espalier.pictures import Fit
from espalier.records import Records, Splits
from espalier.sampling import MixedStream
from espalier.settings import InputSize, Settings

from . import coco, imagenet
from .augmentation import Augmentation
from .imagenet_detection import DETECTION_CLASSES
from .loading import EvalBatches, TrainBatches
from .locate import find_set, named_folder
from .sample.files import TREE_FILE, sample_root
from .splits import check_boxes, commonest_classes, describe_splits, make_splits, only_classes

BATCH_SIZES = (8, 16, 32, 64)
MIN_STEPS_AN_EPOCH = 128  # below this, `batch_size: auto` steps down from darknet's 64
EVAL_PIXELS = {"cpu": 2 * 544**2, "cuda": 32 * 544**2}  # in one evaluation batch
_NO_RECORDS = Records.pack(Path(), [])


class JointSettings(Settings):
    root: str | None
    boxes: str | None
    labels: str | None
    labels_per_box: NonNegativeFloat
    max_label_classes: PositiveInt
    val_share: Annotated[float, Field(gt=0, lt=0.5)]
    memorise: PositiveInt | None
    batch_size: PositiveInt | Literal["auto"]
    workers: NonNegativeInt | Literal["auto"]
    train_sizes: Annotated[list[InputSize], Field(min_length=1)]
    size: InputSize
    fit: Fit
    max_boxes: PositiveInt
    augmentation: Augmentation


class JointDataModule(DataModule):
    def __init__(self, seed: int, cache_dir: str | None, **settings: Any) -> None:
        super().__init__()
        self.settings = given = JointSettings(**settings)
        self.workers = given.workers

        is_sample = given.root is None and given.boxes is None
        root = sample_root(Cache(cache_dir)) if is_sample else named_folder("data.root", given.root)
        boxes, labels = self._read_boxes(root, seed), self._read_labels(root, seed)
        classes = sorted(
            {name for records in (*boxes, *labels) for name in records.box_classes() + records.label_classes()}
        )
        tree_file = root / TREE_FILE if is_sample and root else None
        typical_size = int(np.median(given.train_sizes))
        self.data = DetectionData(boxes, labels, tuple(classes), tree_file, typical_size, given.size, given.fit)

        self.stream = MixedStream(len(boxes.train), len(labels.train), given.labels_per_box, seed)
        fitting = [size for size in BATCH_SIZES if self.stream.epoch_length >= size * MIN_STEPS_AN_EPOCH]
        self.batch_size = max(fitting, default=BATCH_SIZES[0]) if given.batch_size == "auto" else given.batch_size
        self.steps_per_epoch = math.ceil(self.stream.epoch_length / self.batch_size)

    def _read_boxes(self, root: Path | None, seed: int) -> Splits:
        given = self.settings
        folder = named_folder("data.boxes", given.boxes) or find_set(root, "coco", coco.coco_year, "data.boxes")
        if folder is None:
            raise UserError(f"data.root={root} holds no COCO set: no {coco.LAYOUT}, there or one folder down.")
        train, val = coco.read_coco_folder(folder)
        if given.memorise:
            table = train.box_table()
            few = train.take(np.unique(table.pictures[~table.ignore])[: given.memorise])
            splits = Splits(few, few, few)
        else:
            splits = make_splits(train, val, given.val_share, seed)
        check_boxes(splits, folder)
        return splits

    def _read_labels(self, root: Path | None, seed: int) -> Splits:
        given = self.settings
        folder = None
        if given.labels != "none" and given.labels_per_box and not given.memorise:
            folder = named_folder("data.labels", given.labels)
            folder = folder or find_set(root, "imagenet", imagenet.is_imagenet, "data.labels")
        if folder is None:
            return Splits(_NO_RECORDS, _NO_RECORDS, _NO_RECORDS)
        train, val = imagenet.read_imagenet_folder(folder)
        if len(train.classes) > given.max_label_classes:
            kept = commonest_classes(train, given.max_label_classes) | DETECTION_CLASSES
            train, val = only_classes(train, kept), val and only_classes(val, kept)
        return make_splits(train, val or None, given.val_share, seed)

    def describe(self) -> str:
        boxes, labels = self.data.boxes, self.data.labels
        if self.settings.memorise:
            return f"Memorising {len(boxes.train)} pictures: validation and test figures are on those same pictures."
        without_labels = "No label-only pictures: training on boxes alone. To add some, set data.labels."
        return (
            describe_splits("Boxes", boxes)
            + "\n"
            + (describe_splits("Labels only", labels) if len(labels.train) else without_labels)
        )

    def train_dataloader(self) -> DataLoader:
        given, data = self.settings, self.data
        class_index = {name: index for index, name in enumerate(data.classes)}
        batches = TrainBatches(
            data.boxes.train, data.labels.train, class_index, given.augmentation, given.fit, given.max_boxes
        )
        return self.run_loader(batches, self.stream, given.train_sizes)

    def val_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader("val", "boxes"), self._eval_loader("val", "labels")]

    def test_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader("test", "boxes"), self._eval_loader("test", "labels")]

    def _eval_loader(self, split: Split, source: Literal["boxes", "labels"]) -> DataLoader:
        records, size = getattr(getattr(self.data, source), split), self.settings.size
        length = max(1, EVAL_PIXELS[self.trainer.strategy.root_device.type] // size**2)
        return self.shared_loader(EvalBatches(records, source, size, self.settings.fit), len(records), length)
