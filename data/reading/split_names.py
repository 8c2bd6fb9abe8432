"""What the names of files and folders say about a set's layout."""

import re
from pathlib import PurePosixPath

from espalier.io.split_words import SPLIT_OF_WORD

SPLITS = ("train", "val", "test")
IMAGE_FOLDERS = ("images", "JPEGImages", "PNGImages", "image", "imgs", "img", "data")
LABEL_FOLDERS = ("labels", "label", "annotations", "annotation", "xmls", "xml")
_IMAGE_AND_LABEL_FOLDERS = {name.casefold() for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS)}


def split_of(name: str) -> str | None:
    """`Valid`, `instances_val2017.json` and `obj_valid_data` all stand for `val`."""
    splits = {SPLIT_OF_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_OF_WORD}
    return splits.pop() if len(splits) == 1 else None


def is_split_name(name: str) -> bool:
    """Whether a name is that of a split, with nothing else in it but a year."""
    return name.lower().rstrip("0123456789") in SPLIT_OF_WORD


def split_of_folder(folder: str) -> str | None:
    """By the last part of its path that names a split."""
    for name in reversed(re.split(r"[/\\]", folder)):
        if split := split_of(name):
            return split
    return None


def is_layout_folder(name: str) -> bool:
    """Whether a folder is one of those that a single set is divided into."""
    return name.casefold() in _IMAGE_AND_LABEL_FOLDERS or is_split_name(name)


def shared_stem(file: str) -> str:
    """What an image and its annotation have in common: `train/a` of `train/images/a.jpg` and `labels/train/a.xml`."""
    path = PurePosixPath(file)
    folders = [folder for folder in path.parts[:-1] if folder.casefold() not in _IMAGE_AND_LABEL_FOLDERS]
    return "/".join([*folders, path.stem])
