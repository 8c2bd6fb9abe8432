"""How much disk a run's cache will take, known before any of it is filled."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.io.cache import Cache, array_file, content_key, format_bytes
from espalier.records import Records

PROBED_IMAGES = 100  # of each split, to learn what share of it is cached already
DISK_BLOCK = 4096  # a file takes whole blocks of the disk


class CachedArray(NamedTuple):
    """Something that a method keeps in the cache for every image, with `Cache.arrays`."""

    name: str
    key: object  # plain data
    size: int  # in bytes


def check_room(cache: Cache, arrays: Sequence[CachedArray], splits: Sequence[Records]) -> str:
    """A sentence on what the cache will need. Refuses if that does not fit."""
    needed = missing_bytes(cache, arrays, splits) if arrays else 0
    if not needed:
        return f"This run adds no features to the cache {cache.root}."
    cache.require_room(needed, "The features of these images")
    free = cache.free_bytes()
    return f"The cache {cache.root} needs about {format_bytes(needed)} more, and has {format_bytes(free)} free."


def missing_bytes(cache: Cache, arrays: Sequence[CachedArray], splits: Sequence[Records]) -> int:
    """About how much disk the arrays that are not cached yet will take."""
    return sum(_missing_bytes(cache, arrays, records) for records in splits if len(records))


def _missing_bytes(cache: Cache, arrays: Sequence[CachedArray], records: Records) -> int:
    """An estimate, from images that are spread evenly over the split."""
    probed_rows = np.linspace(0, len(records) - 1, min(PROBED_IMAGES, len(records))).astype(int)
    missing = 0
    for row in probed_rows:
        content = content_key(records.path(row))
        for array in arrays:
            if not os.path.exists(array_file(cache.entry(array.name, array.key), content)):
                missing += DISK_BLOCK * (array.size // DISK_BLOCK + 1)
    return math.ceil(missing / len(probed_rows) * len(records))
