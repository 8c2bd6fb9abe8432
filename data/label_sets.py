"""Reading a label-only set: images with one label each, and no boxes to train on."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from espalier.io.cache import Cache
from espalier.io.findings import note
from espalier.records import Records

from .formats import imagenet
from .formats.imagenet_detection import DETECTION_CLASSES
from .reading.locate import find_set, named_folder
from .reading.parts import Parts


def read_label_set(root: Path | None, labels: str | None, max_classes: int, cache: Cache) -> Parts | None:
    """The set in the folder `labels`, or else an ImageNet at or below `root`, with its commonest classes."""
    folder = named_folder("data.labels", labels) or find_set(root, "imagenet", imagenet.is_imagenet, "data.labels")
    if folder is None:
        return None
    parts = imagenet.read_imagenet_folder(folder, cache)
    class_count = len(parts.train.classes)
    if class_count <= max_classes:
        return parts
    kept = commonest_classes(parts.train, max_classes) | DETECTION_CLASSES
    note(f"Of the {class_count:,} classes in {folder}, the {max_classes:,} with the most images are kept.")
    return parts.apply(lambda records: only_classes(records, kept))


def commonest_classes(records: Records, count: int) -> set[str]:
    image_counts = np.bincount(records.first_labels(), minlength=len(records.classes))
    return {records.classes[index] for index in np.argsort(-image_counts, kind="stable")[:count]}


def only_classes(records: Records, classes: Collection[str]) -> Records:
    is_kept = np.array([name in classes for name in records.classes], bool)
    return records.take(np.flatnonzero(is_kept[records.first_labels()]))
