"""Finding and splitting a set of pictures with one label each."""

from pathlib import Path

from espalier.cache import Cache
from espalier.records import Splits

from . import imagenet
from .imagenet_detection import DETECTION_CLASSES
from .locate import find_set, named_folder
from .splits import commonest_classes, make_splits, only_classes


def read_label_set(
    root: Path | None, named: str | None, most: int, val_share: float, seed: int, cache: Cache | None = None
) -> Splits | None:
    """With the `most` commonest classes."""
    folder = named_folder("data.labels", named) or find_set(root, "imagenet", imagenet.is_imagenet, "data.labels")
    if folder is None:
        return None
    train, val, test = imagenet.read_imagenet_folder(folder, cache)
    if len(train.classes) > most:
        kept = commonest_classes(train, most) | DETECTION_CLASSES
        train, val, test = only_classes(train, kept), val and only_classes(val, kept), test and only_classes(test, kept)
    return Splits(train, val, test) if val and test else make_splits(train, test or val or None, val_share, seed)
