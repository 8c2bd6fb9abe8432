"""The datamodule of the classifier: images with one label each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch.utils.data import DataLoader, Dataset

from espalier.errors import NoDataError
from espalier.loading.batch_size import LoaderSettings
from espalier.loading.batches import Targets, TrainBatch
from espalier.loading.data_sets import DetectionData
from espalier.loading.sampling import BatchPlan, MixedStream
from espalier.loading.splitting import Splitter
from espalier.records import Records
from espalier.settings.validation import InputSize
from espalier.training.datamodule import DataModule
from espalier.vision.images import read_image

from ..augmentation import Cropping, Recolouring, recolour
from ..formats import imagenet
from ..label_sets import read_label_set
from ..reading.locate import named_folder
from ..sample.files import TREE_FILE, sample_root
from ..splits import NO_SPLITS, SplitSettings, describe_splits
from .joint_batches import EvalBatches

EVAL_BATCH = 16


class LabelSettings(LoaderSettings, SplitSettings):
    root: str | None
    labels: str | None
    max_label_classes: PositiveInt
    size: InputSize
    cropping: Cropping
    recolouring: Recolouring


@dataclass(frozen=True)
class LabelBatches(Dataset):
    records: Records
    classes: np.ndarray  # of each image
    settings: LabelSettings

    def __getitem__(self, plan: BatchPlan) -> TrainBatch:
        images, cropping = [], self.settings.cropping
        for _, row, seed in plan.draws:
            rng, image = np.random.default_rng(seed), read_image(self.records.path(row), cropping.needs(plan.size))
            images.append(recolour(cropping(image.pixels, plan.size, rng), self.settings.recolouring.draw_colours(rng)))
        classes, none = (
            torch.from_numpy(self.classes[[draw.row for draw in plan.draws]]),
            torch.zeros(0, dtype=torch.long),
        )
        targets = Targets(torch.zeros(0, 4), none, none, classes, torch.arange(len(classes)))
        return TrainBatch(torch.from_numpy(np.stack(images)), targets)


class LabelDataModule(DataModule):
    def __init__(self, seed: int, splitter: Splitter, **settings: Any) -> None:
        super().__init__(splitter)
        self.settings = given = LabelSettings(**settings)
        is_sample = given.root is None and given.labels is None
        root = sample_root(splitter.cache) if is_sample else named_folder("data.root", given.root)
        parts = read_label_set(root, given.labels, given.max_label_classes, splitter.cache)
        if parts is None and root and imagenet.has_class_folders(root):
            parts = read_label_set(None, str(root), given.max_label_classes, splitter.cache)
        if parts is None:
            raise NoDataError(
                f"data.root={root} holds no ImageNet, nor folders of images that are named after their classes."
            )
        labels = splitter({"labels": given.source(*parts, seed)})["labels"]
        classes = sorted({name for records in labels for name in records.label_classes()})
        tree_file = root / TREE_FILE if is_sample and root else None
        self.data = DetectionData(NO_SPLITS, labels, tuple(classes), tree_file, given.size, given.size, "crop", root)
        self.seed = seed
        self.configure_loaders(given)

    @property
    def epoch_length(self) -> int:
        return len(self.data.labels.train)

    def describe(self) -> str:
        return describe_splits("Labels", self.data.labels) + f"\nClasses: {len(self.data.classes):,} without boxes."

    def train_dataloader(self) -> DataLoader:
        records, index = self.data.labels.train, {name: index for index, name in enumerate(self.data.classes)}
        classes = np.array([index.get(name, -1) for name in records.classes])[records.first_labels()]
        stream = MixedStream(len(records), 0, 0, self.seed)
        return self.run_loader(LabelBatches(records, classes, self.settings), stream, [self.data.size])

    def val_dataloader(self) -> DataLoader:
        return self._eval_loader(self.data.labels.val)

    def test_dataloader(self) -> DataLoader:
        return self._eval_loader(self.data.labels.test)

    def _eval_loader(self, records: Records) -> DataLoader:
        return self.shared_loader(EvalBatches(records, "labels", self.data.size, "crop"), len(records), EVAL_BATCH)
