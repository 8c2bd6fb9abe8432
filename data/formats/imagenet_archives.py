"""ImageNet's training images as they come out of the official archives."""

import os
import re
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from espalier.distributed import stopping
from espalier.errors import UserError
from espalier.io.cache import Cache, format_bytes
from espalier.io.console import progress, say
from espalier.records import Record, Records
from espalier.vision.images import is_image

from ..reading.locate import subfolders
from .class_folders import read_class_folders

WORDNET_ID = re.compile(r"n\d{8}")


def class_archives(folder: Path) -> list[Path]:
    """An official archive unpacks to one more archive for each class."""
    return sorted(file for file in folder.glob("n*.tar") if WORDNET_ID.fullmatch(file.stem))


def read_official_train(folder: Path, cache: Cache | None) -> Records | None:
    """The classes may still be archives, or unpacked into a folder each, or all into one. None if there are none."""
    class_folders = [place for place in subfolders(folder) if WORDNET_ID.fullmatch(place.name)]
    loose_images = sorted(name for name in os.listdir(folder) if WORDNET_ID.match(name) and is_image(name))
    unpacked_classes = {place.name for place in class_folders} | set(map(_class_of_image, loose_images))
    archives = [archive for archive in class_archives(folder) if archive.stem not in unpacked_classes]
    if (archives and unpacked_classes) or (class_folders and loose_images):
        raise UserError(
            f"{folder} is unpacked only in part, or in two ways. Unpack every class into a folder of its own."
        )
    if archives:
        return read_class_folders(_unpack_all(archives, cache or Cache()), cache)
    if loose_images:
        return Records.pack(folder, (Record(name, labels=(_class_of_image(name),)) for name in loose_images))
    return read_class_folders(folder, cache, class_folders) if class_folders else None


def _class_of_image(name: str) -> str:
    """`n02084071` of `n02084071_1234.JPEG`."""
    return name.partition("_")[0]


def _unpack_all(archives: Sequence[Path], cache: Cache) -> Path:
    """Into the cache, since nothing is written into a data set's folder. It goes on where it was stopped."""
    sizes = {archive: archive.stat().st_size for archive in archives}
    key = [[archive.name, size] for archive, size in sizes.items()]
    folder = cache.folder("imagenet", key, lambda _: None)
    if remaining := [archive for archive in archives if not (folder / archive.stem).is_dir()]:
        needed_bytes = sum(sizes[archive] for archive in remaining)
        cache.require_room(needed_bytes, "Unpacking ImageNet's classes")
        say(f"Unpacking {len(remaining):,} classes, {format_bytes(needed_bytes)}, into {folder}.")
    for archive in progress(remaining, "Unpacking ImageNet", unit="class"):
        cache.fill(folder / archive.stem, partial(_unpack, archive))
        stopping.early_safe_point()
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    except tarfile.TarError as error:
        raise UserError(f"{archive} is damaged: {error}. Unpack or download ImageNet again.") from error
