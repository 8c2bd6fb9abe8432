"""Training, validation and test splits from what a data set provides."""

import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from espalier.errors import UserError
from espalier.records import Records, Splits

MAX_HELD_OUT = 5000  # enough to choose a checkpoint by; more would only slow validation
NO_SPLITS = Splits(*[Records.pack(Path(), [])] * 3)


def make_splits(train: Records, public_val: Records | None, share: float, seed: int) -> Splits:
    """A set's `val` serves as the test split, and validation comes out of `train`.

    Label-only sets have boxes in `val` alone. Validation needs some too, so there `val` is halved.
    """
    if public_val is not None and len(public_val.boxes.values) and not len(train.boxes.values):
        return Splits(train, *hold_out(public_val, len(public_val) // 2, seed))
    count = min(MAX_HELD_OUT, max(1, round(share * len(train))))
    if len(train) <= count * (2 if public_val is None else 1):
        raise UserError(f"{train.root} has {len(train)} training pictures: too few to set some aside for validation.")
    if public_val is None:
        train, public_val = hold_out(train, count, seed + 1)
    return Splits(*hold_out(train, count, seed), public_val)


def hold_out(records: Records, count: int, seed: int) -> tuple[Records, Records]:
    """The rest, and `count` pictures. Where each has one label, each class gives the same share of its own.

    The draw goes by file name. If a broken picture is removed before a resume, the others keep their sides.
    """
    names = np.fromiter(map(zlib.crc32, records.names()), np.uint64, len(records))
    lots = names * (np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1))  # wraps round
    has_one_label = (records.labels.ends - records.labels.starts == 1).all()
    classes = records.first_labels() if has_one_label else np.zeros(len(records), int)
    order, sizes = np.lexsort((lots, classes)), np.bincount(classes)
    places = (np.arange(len(records)) - (sizes.cumsum() - sizes)[classes[order]] + 0.5) / sizes[classes[order]]
    is_held = np.zeros(len(records), bool)
    is_held[order[np.lexsort((lots[order], places))[:count]]] = True
    return records.take(np.flatnonzero(~is_held)), records.take(np.flatnonzero(is_held))


def check_boxes(splits: Splits, folder: Path) -> None:
    for name, records in splits._asdict().items():
        if not records.box_classes():
            raise UserError(f"The {name} split of {folder} has no boxes. It needs more annotated pictures.")


def describe_splits(kind: str, splits: Splits) -> str:
    train, val, test = map(len, splits)
    return f"{kind}: {train:,} training, {val:,} validation and {test:,} test pictures ({splits.train.root})."


def commonest_classes(records: Records, most: int) -> set[str]:
    counts = np.bincount(records.first_labels(), minlength=len(records.classes))
    return {records.classes[index] for index in np.argsort(-counts, kind="stable")[:most]}


def only_classes(records: Records, classes: Collection[str]) -> Records:
    is_kept = np.array([name in classes for name in records.classes], bool)
    return records.take(np.flatnonzero(is_kept[records.first_labels()]))
