"""Training, validation and test splits from what a data set provides."""

import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from espalier.errors import UserError
from espalier.loading.splitting import Source
from espalier.records import Records, Splits
from espalier.settings.validation import Settings

MAX_HELD_OUT = 5000  # enough to choose a checkpoint by; more would only slow validation
NO_SPLITS = Splits(*[Records.pack(Path(), [])] * 3)
Draw = Literal["stratified", "plain"]  # the second is how stored runs of formats 1 and 2 got their splits


class SplitSettings(Settings):
    val_share: Annotated[float, Field(gt=0, lt=0.5)]
    draw: Draw

    def source(self, train: Records, val: Records | None, test: Records | None, seed: int) -> Source:
        """A set's own parts are kept. Those that it lacks are drawn."""
        if val and test:
            return Source(train, val, test, partial(Splits, train, val, test))
        test = test or val or None
        return Source(train, None, test, partial(make_splits, train, test, self.val_share, seed, self.draw))


def make_splits(
    train: Records, public_val: Records | None, share: float, seed: int, draw: Draw = "stratified"
) -> Splits:
    """A set's `val` serves as the test split, and validation comes out of `train`.

    Label-only sets have boxes in `val` alone. Validation needs some too, so there `val` is halved.
    """
    if public_val is not None and len(public_val.boxes.values) and not len(train.boxes.values):
        return Splits(train, *hold_out(public_val, len(public_val) // 2, seed, draw))
    count = min(MAX_HELD_OUT, max(1, round(share * len(train))))
    if len(train) <= count * (2 if public_val is None else 1):
        raise UserError(f"{train.root} has {len(train)} training images: too few to set some aside for validation.")
    if public_val is None:
        train, public_val = hold_out(train, count, seed + 1, draw)
    return Splits(*hold_out(train, count, seed, draw), public_val)


def hold_out(records: Records, count: int, seed: int, draw: Draw = "stratified") -> tuple[Records, Records]:
    """The rest, and `count` images. Each stratum gives the same share of its own.

    The draw goes by file name, so adding or removing an image moves few of the others.
    """
    names = np.fromiter(map(zlib.crc32, records.names()), np.uint64, len(records))
    lots = names * (np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1))  # wraps round
    strata = _strata(records, draw)
    order = np.lexsort((lots, strata))
    sizes = np.bincount(strata)

    # In `order`: each image's rank within its stratum, and that as a share of the stratum.
    own_sizes = sizes[strata[order]]
    ranks = np.arange(len(records)) - (sizes.cumsum() - sizes)[strata[order]]
    places = (ranks + 0.5) / own_sizes
    can_spare_one = (ranks == 0) & (own_sizes > 1)
    if draw == "stratified" and can_spare_one.sum() <= count:  # so that no rare class goes unscored
        places[can_spare_one] = 0

    is_held = np.zeros(len(records), bool)
    is_held[order[np.lexsort((lots[order], places))[:count]]] = True
    return records.take(np.flatnonzero(~is_held)), records.take(np.flatnonzero(is_held))


def _strata(records: Records, draw: Draw) -> np.ndarray:
    """(images,): the label of each where all have one; else the rarest of its tags and of its boxes' classes."""
    if (records.labels.ends - records.labels.starts == 1).all():
        return records.first_labels()
    if draw == "plain":
        return np.zeros(len(records), int)
    labels, label_rows = records.labels.flat()
    boxes = records.box_table()
    rows = np.concatenate([label_rows, boxes.images[~boxes.ignore]])
    classes = np.concatenate([labels, boxes.classes[~boxes.ignore]])
    class_count = len(records.classes)

    pairs = np.unique(rows * class_count + classes)
    images_with = np.bincount(pairs % max(1, class_count), minlength=class_count)
    rarity = np.argsort(np.argsort(images_with, kind="stable"))  # 0 for the rarest class
    strata = np.full(len(records), class_count)  # images that show nothing come last
    np.minimum.at(strata, rows, rarity[classes])
    return strata


def check_boxes(splits: Splits, folder: Path, used: Collection[str]) -> None:
    for name, records in splits._asdict().items():
        if name in used and not records.box_classes():
            raise UserError(f"The {name} split of {folder} has no boxes. It needs more annotated images.")


def describe_splits(kind: str, splits: Splits) -> str:
    train, val, test = map(len, splits)
    return f"{kind}: {train:,} training, {val:,} validation and {test:,} test images ({splits.train.root})."


def commonest_classes(records: Records, most: int) -> set[str]:
    counts = np.bincount(records.first_labels(), minlength=len(records.classes))
    return {records.classes[index] for index in np.argsort(-counts, kind="stable")[:most]}


def only_classes(records: Records, classes: Collection[str]) -> Records:
    is_kept = np.array([name in classes for name in records.classes], bool)
    return records.take(np.flatnonzero(is_kept[records.first_labels()]))
