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
from espalier.vision.images import read_image

from ..augmentation import Cropping
from ..reading.locate import named_folder
from ..sample.files import sample_root
from ..splits import SplitSettings, describe_splits
from ..tag_sets import read_tag_set

MAX_TAGS = 10_000  # scores are tables of images by tags
EVAL_BATCH = 32


class TagSettings(LoaderSettings, SplitSettings):
    root: str | None
    kind: str | None
    labels: Path | None
    year: int | None
    limit: PositiveInt | None
    size: Annotated[int, Field(ge=32, le=4096)]
    cropping: Cropping


@dataclass(frozen=True)
class TagBatches(Dataset):
    records: Records
    cropping: Cropping

    def __getitem__(self, plan: BatchPlan) -> TagBatch:
        rows = [draw.row for draw in plan.draws]
        crops = [
            self.cropping(
                read_image(self.records.path(row), self.cropping.needs(plan.size)).pixels,
                plan.size,
                np.random.default_rng(seed),
            )
            for _, row, seed in plan.draws
        ]
        return TagBatch(rows, torch.from_numpy(np.stack(crops)))


class TagDataModule(DataModule):
    """Images without a tag are set aside: that nobody has tagged them says nothing of what they show."""

    def __init__(self, seed: int, splitter: Splitter, **settings: Any) -> None:
        super().__init__(splitter)
        self.settings = given = TagSettings(**settings)
        root = named_folder("data.root", given.root) or (given.labels and given.labels.parent)
        found = read_tag_set(root or sample_root(splitter.cache), given.kind, given.labels, given.year)
        train, val, test = (records and _tagged(records) for records in (found.train, found.val, found.test))
        self.untagged = {
            "training": len(found.train) - len(train or ()),
            "validation": len(found.val or ()) - len(val or ()),
            "test": len(found.test or ()) - len(test or ()),
        }
        if not train or (test is not None and not test):
            raise UserError(f"No {'test' if train else 'training'} image of {found.train.root} has a tag.")
        if given.limit:
            train = _spread(train, given.limit)
            val = val and _spread(val, given.limit)
            test = test and _spread(test, given.limit)

        if val and given.draw == "plain":  # those runs pooled the two
            train, val = Records.join([train, val]), None

        splits = splitter({"tags": given.source(train, val, test, seed)})["tags"]
        tags = sorted({*splits.train.label_classes(), *splits.val.label_classes()})
        if "train" in splitter.used_splits and not 2 <= len(tags) <= MAX_TAGS:
            raise UserError(f"{train.root} has {len(tags):,} different tags. There must be from 2 to {MAX_TAGS:,}.")
        self.data = TagData(splits, tuple(tags), given.size, found.spellings)
        self.seed = seed
        self.configure_loaders(given)

    def describe(self) -> str:
        lines = [describe_splits(f"{len(self.data.tags):,} tags", self.data.splits)]
        train, val, test = self.untagged.values()
        if train or val or test:
            training = f"{train:,} training, {val:,} validation" if val else f"{train:,} training"
            lines.append(f"{training} and {test:,} test images have no tag, and are left out.")
        return "\n".join(lines)

    def train_dataloader(self) -> DataLoader:
        records = self.data.splits.train
        batches = TagBatches(records, self.settings.cropping)
        return self.run_loader(batches, MixedStream(len(records), 0, 0, self.seed), [self.data.size])

    def val_dataloader(self) -> DataLoader:
        return self._rows(self.data.splits.val)

    def test_dataloader(self) -> DataLoader:
        return self._rows(self.data.splits.test)

    def _rows(self, records: Records) -> DataLoader:
        return self.shared_loader(Rows(), len(records), EVAL_BATCH, in_workers=False)


def _tagged(records: Records) -> Records:
    return records.take(np.flatnonzero(records.labels.ends > records.labels.starts))


def _spread(records: Records, most: int) -> Records:
    """Corel5k is sorted by subject, so its first images are all alike."""
    return records.take(np.unique(np.linspace(0, len(records) - 1, most).astype(int)))
