"""The datamodule of joint training: images with boxes, mixed with images that have only a label."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch.utils.data import DataLoader

from espalier.errors import NoDataError, UserError
from espalier.loading.batch_size import MIN_STEPS_PER_EPOCH, LoaderSettings
from espalier.loading.batches import EvalBatch, TrainBatch
from espalier.loading.data_sets import DetectionData
from espalier.loading.sampling import MixedStream
from espalier.loading.splitting import Source, Splitter
from espalier.records import Records, Splits
from espalier.settings.validation import Fraction, InputSize
from espalier.training.datamodule import DataModule

from ..augmentation import Augmentation, recolour_batch
from ..box_sets import BoxSet, read_box_set
from ..input_sizes import ObjectSizes, large_enough_window
from ..label_sets import read_label_set
from ..plug_ins import CustomAugmentationSettings, CustomReaderSettings
from ..reading.locate import named_folder
from ..sample.files import TREE_FILE, sample_root
from ..splits import NO_SPLITS, SplitSettings, describe_splits, require_boxes
from .joint_batches import EvalBatches, TrainBatches
from .window_batches import WindowBatches

SMALLEST_BATCH = 8
EVAL_PIXELS = {"cpu": 2 * 544**2, "cuda": 32 * 544**2}  # in one evaluation batch


class JointSettings(LoaderSettings, SplitSettings, CustomAugmentationSettings, CustomReaderSettings):
    root: str | None
    boxes: Path | None
    box_format: str | None
    year: int | None
    labels: str | None
    labels_per_box: NonNegativeFloat
    max_label_classes: PositiveInt
    memorise: PositiveInt | None
    train_sizes: Annotated[list[InputSize], Field(min_length=1)] | None
    size: InputSize | Literal["auto"]
    fit: Literal["stretch", "letterbox", "area"]
    window: Annotated[float, Field(gt=0, le=1)] | Literal["auto"]
    balance: Fraction
    max_boxes: PositiveInt | None
    augmentation: Augmentation

    def need_pixels(self) -> list[str]:
        """The keys of the settings in use that cannot be applied to a frozen backbone's cached feature maps."""
        is_in_use = {
            "data.train_sizes": any(size != self.size for size in self.train_sizes or ()),
            "data.augmentation.hue": self.augmentation.hue != 0,
            "data.augmentation.saturation": self.augmentation.saturation != 1,
            "data.augmentation.exposure": self.augmentation.exposure != 1,
            "data.custom_augmentation": self.custom_augmentation is not None,
        }
        return [key for key in is_in_use if is_in_use[key]]


class JointDataModule(DataModule):
    data: DetectionData

    def __init__(self, seed: int, splitter: Splitter, **config: Any) -> None:
        super().__init__(splitter)
        self.seed = seed
        self.settings = settings = JointSettings(**config)
        self.custom_augmentation = settings.build_augmentation()

        root: Path | None
        if settings.root is None and settings.boxes is None:
            if settings.labels not in (None, "none"):
                raise NoDataError("A detector needs boxes too. Set data.boxes, or use experiment=darknet19.")
            root = sample_root(splitter.cache)
            tree_file = root / TREE_FILE
        else:
            root = named_folder("data.root", settings.root)
            tree_file = None

        box_set = self._read_boxes(root)
        if settings.memorise:
            splits = {"boxes": _memorised(box_set.train, settings.memorise)}
        else:
            splits = splitter(self._sources(box_set, root))
        boxes = splits["boxes"]
        labels = splits.get("labels", NO_SPLITS)
        require_boxes(boxes, box_set.train.root, splitter.used_splits)
        classes = {name for records in (*boxes, *labels) for name in records.all_classes()}
        size, window = self._input_geometry(boxes.train)

        self.data = DetectionData(
            boxes=boxes,
            labels=labels,
            classes=tuple(sorted(classes)),
            tree_file=tree_file,
            train_size=int(np.median(settings.train_sizes or size)),
            size=size,
            fit=settings.fit,
            root=root,
            protocol=box_set.protocol,
            supercategories=box_set.supercategories,
            category_ids=box_set.category_ids,
            settings_that_need_pixels=settings.need_pixels(),
            size_is_chosen=settings.size == "auto",
            window=window,
        )
        self.configure_loaders(settings.model_copy(update={"base_batch_size": self._base_batch_size()}))

    def _read_boxes(self, root: Path | None) -> BoxSet:
        settings = self.settings
        if settings.boxes and not settings.boxes.exists():
            raise UserError(f"data.boxes={settings.boxes} does not exist.")
        place = settings.boxes or root or Path()
        if custom_reader := settings.build_reader(box_format=settings.box_format):
            return custom_reader(place, settings.year)
        key = "data.boxes" if settings.boxes else "data.root"
        return read_box_set(place, key, settings.box_format, settings.year, self.splitter.cache)

    def _sources(self, box_set: BoxSet, root: Path | None) -> dict[str, Source]:
        settings = self.settings
        train, val, test = box_set.parts
        if val and settings.draw == "plain" and box_set.protocol != "coco":  # formats 1 and 2 pooled any VOC set's
            train = Records.join([train, val])
            val = None
        sources = {"boxes": settings.source(train, val, test, self.seed)}

        if settings.labels != "none" and settings.labels_per_box > 0:
            label_set = read_label_set(root, settings.labels, settings.max_label_classes, self.splitter.cache)
            if label_set:
                sources["labels"] = settings.source(*label_set, self.seed)
        return sources

    def _input_geometry(self, train: Records) -> tuple[int, float]:
        """The input's size, and the training window as a share of it."""
        size = self.settings.size
        window = self.settings.window if self.settings.fit == "area" else 1
        if size == "auto" or window == "auto":
            objects = ObjectSizes(train)
            size = objects.input_size() if size == "auto" else size
            window = objects.window(size) if window == "auto" else window
        return size, window

    def _base_batch_size(self) -> int:
        """Halved for a small set, to which darknet's 64 would leave few steps."""
        size = self.settings.base_batch_size
        while size >= 2 * SMALLEST_BATCH and self.epoch_length < size * MIN_STEPS_PER_EPOCH:
            size //= 2
        return size

    @property
    def stream(self) -> MixedStream:
        box_count = len(self.data.boxes.train)
        label_count = len(self.data.labels.train)
        return MixedStream(box_count, label_count, self.settings.labels_per_box, self.seed)

    @property
    def epoch_length(self) -> int:
        return self.stream.epoch_length

    def describe(self) -> str:
        boxes = self.data.boxes
        labels = self.data.labels
        if self.settings.memorise:
            return f"Memorising {len(boxes.train)} images: validation and test metrics are of those same images."
        lines = [describe_splits("Boxes", boxes)]
        if labels.train:
            lines.append(describe_splits("Labels only", labels))
        else:
            lines.append("No label-only images: training on boxes alone. To add some, set data.labels.")
        with_boxes = set(boxes.train.box_classes())
        without_boxes = set(labels.train.label_classes()) - with_boxes
        lines.append(f"Classes: {len(with_boxes):,} with boxes and {len(without_boxes):,} without boxes.")
        if self.data.size_is_chosen:
            lines.append(f"The objects' sizes ask for data.size={self.data.size}.")
        if self.settings.fit == "area":
            lines.append(
                f"Training sees windows of {self.data.window:.0%} of an image's side, and centres "
                f"{self.settings.balance:.0%} of them on an object of an evenly drawn class."
            )
        return "\n".join(lines)

    def train_dataloader(self) -> DataLoader:
        inputs = self.method.inputs_for_batches()
        make_batches: Callable[..., TrainBatches] = TrainBatches
        if self.settings.fit == "area":
            window = self.data.window
            if self.settings.window == "auto":  # a time limit may have lowered the size
                window = large_enough_window(window, inputs.size)
            make_batches = partial(WindowBatches, window=window, balance=self.settings.balance)
        batches = make_batches(
            boxes=self.data.boxes.train,
            labels=self.data.labels.train,
            class_index={name: index for index, name in enumerate(self.data.classes)},
            augmentation=self.settings.augmentation,
            fit=self.settings.fit,
            max_boxes=self.settings.max_boxes,
            inputs=inputs,
            gpu_recolours=self.feeds_a_gpu,
            custom_augmentation=self.custom_augmentation,
        )
        return self.run_loader(batches, self.stream, self.settings.train_sizes or [inputs.size])

    def on_after_batch_transfer(self, batch: TrainBatch | EvalBatch, dataloader_idx: int) -> TrainBatch | EvalBatch:
        if isinstance(batch, TrainBatch) and batch.colours is not None:
            return TrainBatch(recolour_batch(batch.images, batch.colours), batch.targets)
        return batch

    def val_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader(self.data.boxes.val, "boxes"), self._eval_loader(self.data.labels.val, "labels")]

    def test_dataloader(self) -> list[DataLoader]:
        return [self._eval_loader(self.data.boxes.test, "boxes"), self._eval_loader(self.data.labels.test, "labels")]

    def _eval_loader(self, records: Records, source: Literal["boxes", "labels"]) -> DataLoader:
        inputs = self.method.inputs_for_batches()
        batch_size = max(1, EVAL_PIXELS[self.trainer.strategy.root_device.type] // inputs.size**2)
        if self.settings.fit == "area":  # each image has a shape of its own
            batch_size = 1
        batches = EvalBatches(records, source, inputs, self.settings.fit)
        # Workers would be started before the test split's feature maps are in the cache.
        return self.shared_loader(batches, len(records), batch_size, in_workers=not inputs.cache)


def _memorised(train: Records, count: int) -> Splits:
    """The first `count` images that have a box, as all three splits."""
    boxes = train.box_table()
    images = train.take(np.unique(boxes.images[~boxes.ignore])[:count])
    return Splits(images, images, images)
