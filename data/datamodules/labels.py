"""The datamodule of the classifier: images with one label each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch.utils.data import DataLoader, Dataset

from espalier.errors import NoDataError
from espalier.loading.batch_size import LoaderSettings
from espalier.loading.batches import Targets, TrainBatch
from espalier.loading.data_sets import DetectionData
from espalier.loading.inputs import BatchInputs
from espalier.loading.sampling import BatchPlan, MixedStream
from espalier.loading.splitting import Splitter
from espalier.records import Records
from espalier.settings.validation import InputSize
from espalier.training.datamodule import DataModule

from ..augmentation import Cropping, Recolouring
from ..formats import imagenet
from ..label_sets import read_label_set
from ..plug_ins import CustomAugmentationSettings
from ..reading.locate import named_folder
from ..reading.parts import Parts
from ..sample.files import TREE_FILE, sample_root
from ..splits import NO_SPLITS, SplitSettings, describe_splits
from .cropped_images import CroppedImages
from .joint_batches import EvalBatches

EVAL_BATCH = 16


class LabelSettings(LoaderSettings, SplitSettings, CustomAugmentationSettings):
    root: str | None
    labels: str | None
    max_label_classes: PositiveInt
    size: InputSize
    cropping: Cropping
    recolouring: Recolouring


@dataclass(frozen=True)
class LabelBatches(Dataset):
    images: CroppedImages
    classes: np.ndarray  # the class index of each record

    def __getitem__(self, plan: BatchPlan) -> TrainBatch:
        rows = [draw.row for draw in plan.draws]
        targets = Targets(
            boxes=torch.zeros(0, 4),
            box_classes=torch.zeros(0, dtype=torch.long),
            box_images=torch.zeros(0, dtype=torch.long),
            label_classes=torch.from_numpy(self.classes[rows]),
            label_images=torch.arange(len(rows)),
        )
        return TrainBatch(torch.from_numpy(self.images(plan)), targets)


class LabelDataModule(DataModule):
    data: DetectionData

    def __init__(self, seed: int, splitter: Splitter, **config: Any) -> None:
        super().__init__(splitter)
        self.seed = seed
        self.settings = settings = LabelSettings(**config)
        self.custom_augmentation = settings.build_augmentation()

        root: Path | None
        if settings.root is None and settings.labels is None:
            root = sample_root(splitter.cache)
            tree_file = root / TREE_FILE
        else:
            root = named_folder("data.root", settings.root)
            tree_file = None

        labels = splitter({"labels": settings.source(*self._read_labels(root), seed)})["labels"]
        classes = {name for records in labels for name in records.label_classes()}
        self.data = DetectionData(
            boxes=NO_SPLITS,
            labels=labels,
            classes=tuple(sorted(classes)),
            tree_file=tree_file,
            train_size=settings.size,
            size=settings.size,
            fit="crop",
            root=root,
        )
        self.configure_loaders(settings)

    def _read_labels(self, root: Path | None) -> Parts:
        max_classes = self.settings.max_label_classes
        parts = read_label_set(root, self.settings.labels, max_classes, self.splitter.cache)
        if parts is None and root and imagenet.has_class_folders(root):
            parts = read_label_set(None, str(root), max_classes, self.splitter.cache)
        if parts is None:
            raise NoDataError(
                f"data.root={root} holds no ImageNet, nor folders of images that are named after their classes."
            )
        return parts

    @property
    def epoch_length(self) -> int:
        return len(self.data.labels.train)

    def describe(self) -> str:
        return describe_splits("Labels", self.data.labels) + f"\nClasses: {len(self.data.classes):,} without boxes."

    def train_dataloader(self) -> DataLoader:
        records = self.data.labels.train
        class_index = {name: index for index, name in enumerate(self.data.classes)}
        # The records number the classes in an order of their own, and may know some that no image is left of.
        renumbered = np.array([class_index.get(name, -1) for name in records.classes])
        images = CroppedImages(records, self.settings.cropping, self.custom_augmentation, self.settings.recolouring)
        batches = LabelBatches(images, renumbered[records.first_labels()])
        return self.run_loader(batches, MixedStream(len(records), 0, 0, self.seed), [self.data.size])

    def val_dataloader(self) -> DataLoader:
        return self._eval_loader(self.data.labels.val)

    def test_dataloader(self) -> DataLoader:
        return self._eval_loader(self.data.labels.test)

    def _eval_loader(self, records: Records) -> DataLoader:
        batches = EvalBatches(records, "labels", BatchInputs(self.data.size), "crop")
        return self.shared_loader(batches, len(records), EVAL_BATCH)
