"""The datamodule of joint training: images with boxes, mixed with images that have only a label."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch.utils.data import DataLoader

from espalier.errors import NoDataError, UserError
from espalier.loading.batch_size import MIN_STEPS_AN_EPOCH, LoaderSettings
from espalier.loading.batches import TrainBatch
from espalier.loading.data_sets import DetectionData, Split
from espalier.loading.sampling import MixedStream
from espalier.loading.splitting import Source, Splitter
from espalier.records import Records, Splits
from espalier.settings.validation import InputSize
from espalier.training.datamodule import DataModule

from ..augmentation import Augmentation, recolour_batch
from ..box_sets import BoxSet, read_box_set
from ..label_sets import read_label_set
from ..reading.locate import named_folder
from ..sample.files import TREE_FILE, sample_root
from ..splits import NO_SPLITS, SplitSettings, check_boxes, describe_splits
from .joint_batches import EvalBatches, TrainBatches

SMALLEST_BATCH = 8
EVAL_PIXELS = {"cpu": 2 * 544**2, "cuda": 32 * 544**2}  # in one evaluation batch


class JointSettings(LoaderSettings, SplitSettings):
    root: str | None
    boxes: Path | None
    box_format: str | None
    year: int | None
    labels: str | None
    labels_per_box: NonNegativeFloat
    max_label_classes: PositiveInt
    memorise: PositiveInt | None
    train_sizes: Annotated[list[InputSize], Field(min_length=1)]
    size: InputSize
    fit: Literal["stretch", "letterbox"]
    max_boxes: PositiveInt
    augmentation: Augmentation

    def need_pixels(self) -> list[str]:
        """The keys of those settings that cannot be applied to a frozen backbone's cached maps."""
        is_in_use = {
            "data.train_sizes": set(self.train_sizes) != {self.size},
            "data.augmentation.hue": self.augmentation.hue != 0,
            "data.augmentation.saturation": self.augmentation.saturation != 1,
            "data.augmentation.exposure": self.augmentation.exposure != 1,
        }
        return [key for key, is_used in is_in_use.items() if is_used]


class JointDataModule(DataModule):
    def __init__(self, seed: int, splitter: Splitter, **settings: Any) -> None:
        super().__init__(splitter)
        self.settings = given = JointSettings(**settings)

        is_sample = given.root is None and given.boxes is None
        if is_sample and given.labels not in (None, "none"):
            raise NoDataError("A detector needs boxes too. Set data.boxes, or use experiment=darknet19.")
        root = sample_root(splitter.cache) if is_sample else named_folder("data.root", given.root)
        if given.boxes and not given.boxes.exists():
            raise UserError(f"data.boxes={given.boxes} does not exist.")
        key, place = ("data.boxes", given.boxes) if given.boxes else ("data.root", root or Path())
        found = read_box_set(place, key, given.box_format, given.year)
        if given.memorise:
            splits = {"boxes": _memorised(found.train, given.memorise)}
        else:
            splits = splitter(self._sources(found, root, seed))
        boxes, labels = splits["boxes"], splits.get("labels", NO_SPLITS)
        check_boxes(boxes, found.train.root, splitter.used_splits)
        classes = sorted({name for records in (*boxes, *labels) for name in records.all_classes()})
        tree_file = root / TREE_FILE if is_sample and root else None
        typical_size = int(np.median(given.train_sizes))
        self.data = DetectionData(
            boxes,
            labels,
            tuple(classes),
            tree_file,
            typical_size,
            given.size,
            given.fit,
            root,
            found.protocol,
            found.supercategories,
            found.category_ids,
            given.need_pixels(),
        )

        self.seed = seed
        self.configure_loaders(given.model_copy(update={"base_batch_size": self._base_batch_size()}))

    def _base_batch_size(self) -> int:
        """Darknet's 64 would leave a small set few steps."""
        size = self.settings.base_batch_size
        while size >= 2 * SMALLEST_BATCH and self.epoch_length < size * MIN_STEPS_AN_EPOCH:
            size //= 2
        return size

    @property
    def stream(self) -> MixedStream:
        return MixedStream(
            len(self.data.boxes.train), len(self.data.labels.train), self.settings.labels_per_box, self.seed
        )

    @property
    def epoch_length(self) -> int:
        return self.stream.epoch_length

    def _sources(self, found: BoxSet, root: Path | None, seed: int) -> dict[str, Source]:
        given, train, val = self.settings, found.train, found.val
        if val and given.draw == "plain" and found.protocol != "coco":  # those runs pooled the lists of any VOC set
            train, val = Records.join([train, val]), None
        sources = {"boxes": given.source(train, val, found.test, seed)}
        wants_labels = given.labels != "none" and given.labels_per_box
        if wants_labels and (parts := read_label_set(root, given.labels, given.max_label_classes, self.splitter.cache)):
            sources["labels"] = given.source(*parts, seed)
        return sources

    def describe(self) -> str:
        boxes, labels = self.data.boxes, self.data.labels
        if self.settings.memorise:
            return f"Memorising {len(boxes.train)} images: validation and test figures are on those same images."
        without_labels = "No label-only images: training on boxes alone. To add some, set data.labels."
        with_boxes = set(boxes.train.box_classes())
        without_boxes = set(labels.train.label_classes()) - with_boxes
        lines = [
            describe_splits("Boxes", boxes),
            describe_splits("Labels only", labels) if len(labels.train) else without_labels,
            f"Classes: {len(with_boxes):,} with boxes and {len(without_boxes):,} without boxes.",
        ]
        return "\n".join(lines)

    def train_dataloader(self) -> DataLoader:
        given, data = self.settings, self.data
        class_index = {name: index for index, name in enumerate(data.classes)}
        batches = TrainBatches(
            data.boxes.train,
            data.labels.train,
            class_index,
            given.augmentation,
            given.fit,
            given.max_boxes,
            self.method.features_for_batches(),
            leaves_colours=self.feeds_a_gpu,
        )
        return self.run_loader(batches, self.stream, given.train_sizes)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, TrainBatch) and batch.colours is not None:
            return TrainBatch(recolour_batch(batch.images, batch.colours), batch.targets)
        return batch

    def val_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader("val", "boxes"), self._eval_loader("val", "labels")]

    def test_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader("test", "boxes"), self._eval_loader("test", "labels")]

    def _eval_loader(self, split: Split, source: Literal["boxes", "labels"]) -> DataLoader:
        records, size = getattr(getattr(self.data, source), split), self.settings.size
        length = max(1, EVAL_PIXELS[self.trainer.strategy.root_device.type] // size**2)
        maps = self.method.features_for_batches()
        batches = EvalBatches(records, source, size, self.settings.fit, maps)
        # Workers would be started before the test's maps are in the cache.
        return self.shared_loader(batches, len(records), length, in_workers=not maps)


def _memorised(train: Records, count: int) -> Splits:
    table = train.box_table()
    few = train.take(np.unique(table.images[~table.ignore])[:count])
    return Splits(few, few, few)
