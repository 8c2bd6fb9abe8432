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
_NO_RECORDS = Records.pack(Path(), [])
NO_SPLITS = Splits(_NO_RECORDS, _NO_RECORDS, _NO_RECORDS)
DrawMethod = Literal["stratified", "plain"]  # the second is how stored runs of formats 1 and 2 got their splits


class SplitSettings(Settings):
    val_share: Annotated[float, Field(gt=0, lt=0.5)]
    draw: DrawMethod

    def source(self, train: Records, val: Records | None, test: Records | None, seed: int) -> Source:
        """A set's own parts are kept. Those that it lacks are drawn, and a lone `val` serves as the test split."""
        if val and test:
            return Source(train, val, test, partial(Splits, train, val, test))
        test = test or val or None
        return Source(train, None, test, partial(make_splits, train, test, self.val_share, seed, self.draw))


def make_splits(
    train: Records, test: Records | None, share: float, seed: int, draw: DrawMethod = "stratified"
) -> Splits:
    """Draw the validation split from `train`, and a test split too if there is none.

    A label-only set such as ImageNet has boxes only in `test`. Validation needs some too, so there `test` is halved.
    """
    if test is not None and len(test.boxes.values) and not len(train.boxes.values):
        val, test = hold_out(test, len(test) // 2, seed, draw)
        return Splits(train, val, test)

    count = min(MAX_HELD_OUT, max(1, round(share * len(train))))
    drawn_splits = 2 if test is None else 1
    if len(train) <= count * drawn_splits:
        raise UserError(f"{train.root} has {len(train)} training images: too few to set some aside for validation.")
    if test is None:
        train, test = hold_out(train, count, seed + 1, draw)
    train, val = hold_out(train, count, seed, draw)
    return Splits(train, val, test)


def hold_out(records: Records, count: int, seed: int, draw: DrawMethod = "stratified") -> tuple[Records, Records]:
    """Set `count` images aside, so that each stratum gives the same share of its images.

    The draw goes by file name, so adding or removing an image moves few of the others.

    Returns:
        The remaining images, and those that are held out.
    """
    name_hashes = np.fromiter(map(zlib.crc32, records.names()), np.uint64, len(records))
    odd_factor = np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1)
    random_keys = name_hashes * odd_factor  # wraps round
    strata = _strata(records, draw)
    stratum_sizes = np.bincount(strata)
    stratum_starts = stratum_sizes.cumsum() - stratum_sizes

    # From here on the images are sorted by stratum, and at random within each.
    order = np.lexsort((random_keys, strata))
    sizes = stratum_sizes[strata[order]]
    ranks = np.arange(len(records)) - stratum_starts[strata[order]]
    quantiles = (ranks + 0.5) / sizes
    is_first_of_several = (ranks == 0) & (sizes > 1)
    if draw == "stratified" and is_first_of_several.sum() <= count:  # so that no rare class goes unscored
        quantiles[is_first_of_several] = 0
    lowest = np.lexsort((random_keys[order], quantiles))[:count]

    is_held_out = np.zeros(len(records), bool)
    is_held_out[order[lowest]] = True
    return records.take(np.flatnonzero(~is_held_out)), records.take(np.flatnonzero(is_held_out))


def _strata(records: Records, draw: DrawMethod) -> np.ndarray:
    """(images,): the group of each image. That is its label if each has one, and else the rarest class in it."""
    if (records.labels.ends - records.labels.starts == 1).all():
        return records.first_labels()
    if draw == "plain":
        return np.zeros(len(records), int)
    labels, label_rows = records.labels.flat()
    boxes = records.box_table()
    rows = np.concatenate([label_rows, boxes.images[~boxes.ignore]])
    classes = np.concatenate([labels, boxes.classes[~boxes.ignore]])
    class_count = len(records.classes)

    image_class_pairs = np.unique(rows * class_count + classes)
    image_counts = np.bincount(image_class_pairs % max(1, class_count), minlength=class_count)
    class_ranks = np.argsort(np.argsort(image_counts, kind="stable"))  # 0 for the rarest class
    strata = np.full(len(records), class_count)  # images that show nothing come last
    np.minimum.at(strata, rows, class_ranks[classes])
    return strata


def require_boxes(splits: Splits, folder: Path, used_splits: Collection[str]) -> None:
    for split, records in splits._asdict().items():
        if split in used_splits and not records.box_classes():
            raise UserError(f"The {split} split of {folder} has no boxes. It needs more annotated images.")


def describe_splits(title: str, splits: Splits) -> str:
    train, val, test = map(len, splits)
    return f"{title}: {train:,} training, {val:,} validation and {test:,} test images ({splits.train.root})."
