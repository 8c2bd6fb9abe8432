"""Finding a set of images with one label each."""

from pathlib import Path

from espalier.io.cache import Cache
from espalier.io.findings import note

from .formats import imagenet
from .formats.imagenet_detection import DETECTION_CLASSES
from .reading.locate import find_set, named_folder
from .splits import commonest_classes, only_classes


def read_label_set(root: Path | None, named: str | None, most: int, cache: Cache) -> imagenet.Parts | None:
    """With the `most` commonest classes."""
    folder = named_folder("data.labels", named) or find_set(root, "imagenet", imagenet.is_imagenet, "data.labels")
    if folder is None:
        return None
    train, val, test = imagenet.read_imagenet_folder(folder, cache)
    if len(train.classes) <= most:
        return train, val, test
    kept = commonest_classes(train, most) | DETECTION_CLASSES
    note(f"Of the {len(train.classes):,} classes in {folder}, the {most:,} with the most images are kept.")
    return only_classes(train, kept), val and only_classes(val, kept), test and only_classes(test, kept)
