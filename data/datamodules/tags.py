"""The datamodule of tag completion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch.utils.data import DataLoader, Dataset

from espalier.errors import UserError
from espalier.loading.batch_size import LoaderSettings
from espalier.loading.batches import TagBatch
from espalier.loading.data_sets import TagData
from espalier.loading.sampling import BatchPlan, MixedStream
from espalier.loading.splitting import Splitter
from espalier.records import Records
from espalier.training.datamodule import DataModule, Rows

from ..augmentation import Cropping
from ..plug_ins import CustomAugmentationSettings, CustomReaderSettings
from ..reading.locate import named_folder
from ..sample.files import sample_root
from ..splits import SplitSettings, describe_splits
from ..tag_sets import TagSet, read_tag_set, tags_from_boxes
from .cropped_images import CroppedImages

MAX_TAGS = 10_000  # scores are tables of images by tags
EVAL_BATCH = 32


class TagSettings(LoaderSettings, SplitSettings, CustomAugmentationSettings, CustomReaderSettings):
    root: str | None
    kind: str | None
    labels: Path | None
    year: int | None
    limit: PositiveInt | None
    size: Annotated[int, Field(ge=32, le=4096)]
    cropping: Cropping


@dataclass(frozen=True)
class TagBatches(Dataset):
    images: CroppedImages

    def __getitem__(self, plan: BatchPlan) -> TagBatch:
        return TagBatch([draw.row for draw in plan.draws], torch.from_numpy(self.images(plan)))


class TagDataModule(DataModule):
    """Images without a tag are set aside: that nobody has tagged them says nothing of what they show."""

    data: TagData

    def __init__(self, seed: int, splitter: Splitter, **config: Any) -> None:
        super().__init__(splitter)
        self.seed = seed
        self.settings = settings = TagSettings(**config)
        self.custom_augmentation = settings.build_augmentation()

        tag_set = self._read_tags()
        self.untagged_counts = [int((~_has_tags(part)).sum()) if part else 0 for part in tag_set.parts]
        parts = tag_set.parts.apply(_tagged)
        if not parts.train:
            raise UserError(f"No training image of {parts.train.root} has a tag.")
        if parts.test is not None and not parts.test:
            raise UserError(f"No test image of {parts.train.root} has a tag.")
        if limit := settings.limit:
            parts = parts.apply(lambda records: _evenly_spread(records, limit))

        train, val, test = parts
        if val and settings.draw == "plain":  # runs of formats 1 and 2 pooled the two
            train = Records.join([train, val])
            val = None
        splits = splitter({"tags": settings.source(train, val, test, seed)})["tags"]

        tags = sorted({*splits.train.label_classes(), *splits.val.label_classes()})
        if "train" in splitter.used_splits and not 2 <= len(tags) <= MAX_TAGS:
            raise UserError(f"{train.root} has {len(tags):,} different tags. There must be from 2 to {MAX_TAGS:,}.")
        self.data = TagData(splits, tuple(tags), settings.size, tag_set.spellings, tag_set.lineages)
        self.configure_loaders(settings)

    def _read_tags(self) -> TagSet:
        settings = self.settings
        root = named_folder("data.root", settings.root)
        if root is None:
            root = settings.labels.parent if settings.labels else sample_root(self.splitter.cache)
        if custom_reader := settings.build_reader(kind=settings.kind, labels=settings.labels):
            return tags_from_boxes(custom_reader(root, settings.year))
        return read_tag_set(root, settings.kind, settings.labels, settings.year, self.splitter.cache)

    def describe(self) -> str:
        lines = [describe_splits(f"{len(self.data.tags):,} tags", self.data.splits)]
        train, val, test = self.untagged_counts
        if train or val or test:
            counts = f"{train:,} training, {val:,} validation" if val else f"{train:,} training"
            lines.append(f"{counts} and {test:,} test images have no tag, and are left out.")
        return "\n".join(lines)

    def train_dataloader(self) -> DataLoader:
        records = self.data.splits.train
        batches = TagBatches(CroppedImages(records, self.settings.cropping, self.custom_augmentation))
        return self.run_loader(batches, MixedStream(len(records), 0, 0, self.seed), [self.data.size])

    def val_dataloader(self) -> DataLoader:
        return self._row_loader(self.data.splits.val)

    def test_dataloader(self) -> DataLoader:
        return self._row_loader(self.data.splits.test)

    def _row_loader(self, records: Records) -> DataLoader:
        return self.shared_loader(Rows(), len(records), EVAL_BATCH, in_workers=False)


def _has_tags(records: Records) -> np.ndarray:
    return records.labels.ends > records.labels.starts


def _tagged(records: Records) -> Records:
    return records.take(np.flatnonzero(_has_tags(records)))


def _evenly_spread(records: Records, count: int) -> Records:
    """Corel5k is sorted by subject, so its first images are all alike."""
    return records.take(np.unique(np.linspace(0, len(records) - 1, count).astype(int)))
