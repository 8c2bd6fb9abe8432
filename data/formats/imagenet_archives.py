"""ImageNet's training images as they come out of the official archives."""

import os
import re
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from espalier.distributed import stopping
from espalier.errors import UserError
from espalier.io.cache import Cache, in_bytes
from espalier.io.console import progress, say
from espalier.records import Record, Records
from espalier.vision.images import is_image

from .class_folders import read_class_folders, subfolders

WORDNET_ID = re.compile(r"n\d{8}")


def class_archives(folder: Path) -> list[Path]:
    """An official archive unpacks to one more archive for each class."""
    return sorted(file for file in folder.glob("n*.tar") if WORDNET_ID.fullmatch(file.stem))


def read_official_train(folder: Path, cache: Cache) -> Records | None:
    """The classes may still be archives, or unpacked into a folder each, or all into one. None if there are none."""
    archives = class_archives(folder)
    classes = [place for place in subfolders(folder) if WORDNET_ID.fullmatch(place.name)]
    loose = sorted(name for name in os.listdir(folder) if WORDNET_ID.match(name) and is_image(name))
    unpacked = {place.name for place in classes} | {name.partition("_")[0] for name in loose}
    packed = [archive for archive in archives if archive.stem not in unpacked]
    if unpacked and (packed or (classes and loose)):
        raise UserError(
            f"{folder} is unpacked only in part, or in two ways. Unpack every class into a folder of its own."
        )
    if packed:
        return read_class_folders(_unpacked(packed, cache))
    if loose:
        return Records.pack(folder, (Record(name, labels=(name.partition("_")[0],)) for name in loose))
    return read_class_folders(folder, classes) if classes else None


def _unpacked(archives: Sequence[Path], cache: Cache) -> Path:
    """In the cache, since nothing is written into a data set's folder. It goes on where it was stopped."""
    sizes = {archive: archive.stat().st_size for archive in archives}
    folder = cache.folder("imagenet", [[archive.name, size] for archive, size in sizes.items()], lambda _: None)
    if left := [archive for archive in archives if not (folder / archive.stem).is_dir()]:
        needed = sum(sizes[archive] for archive in left)
        cache.require_room(needed, "Unpacking ImageNet's classes")
        say(f"Unpacking {len(left):,} classes, {in_bytes(needed)}, into {folder}.")
    for archive in progress(left, "Unpacking ImageNet", unit="class"):
        cache.fill(folder / archive.stem, partial(_unpack, archive))
        stopping.early_safe_point()
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    except tarfile.TarError as error:
        raise UserError(f"{archive} is damaged: {error}. Unpack or download ImageNet again.") from error
