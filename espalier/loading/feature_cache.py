"""What a frozen backbone makes of each image, computed once and kept on disk."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from espalier.backbones.base import Backbone
from espalier.io.cache import Cache, array_file, content_key, fingerprint
from espalier.loading.cache_room import CachedArray
from espalier.records import Records
from espalier.stages import shared_map

type Compute = Callable[[list[Path]], Iterable[np.ndarray]]


class FeatureCache:
    """Stands in for a frozen backbone. An image is known by its content, so it may be moved or renamed.

    Args:
        cache: The folder that holds the arrays.
        backbone: Its weights and their number format are part of the key.
        compute: Gives a float16 array for each image file. It is called only for those that are not cached.
        settings: Plain data for all else that `compute` depends on, such as `BackboneFactory.architecture()` and the
            size of the input.
        values_per_image: Roughly how long an array is, to tell the disk space before any is computed.
        uses_dense_layers: False if `compute` stops before the backbone's dense layers, which may then be trained.
    """

    def __init__(
        self,
        cache: Cache,
        backbone: Backbone,
        compute: Compute,
        settings: Mapping[str, object],
        values_per_image: int,
        uses_dense_layers: bool = True,
    ) -> None:
        self.cache = cache
        self.compute = compute
        self._contents: dict[Path, str] = {}  # training asks for an image many times, and a photo is slow to hash
        key = {
            "weights": fingerprint(backbone, skip=() if uses_dense_layers else "dense."),
            "precision": str(next(backbone.parameters()).dtype),
            "settings": settings,
        }
        self.cached_array = CachedArray("features", key, values_per_image * np.dtype(np.float16).itemsize)
        self._folder = cache.entry(self.cached_array.name, key)

    def get(self, paths: Sequence[Path]) -> list[np.ndarray]:
        """The array of each image."""
        for path in paths:
            if path not in self._contents:
                self._contents[path] = content_key(path)
        return self.get_by_content(paths, [self._contents[path] for path in paths])

    def get_by_content(
        self, paths: Sequence[Path], contents: Sequence[str], compute: Compute | None = None
    ) -> list[np.ndarray]:
        """The same, for a caller that already has each file's `content_key`, and perhaps a quicker way to `compute`."""

        def make(missing: list[int]) -> Iterable[np.ndarray]:
            return (compute or self.compute)([paths[position] for position in missing])

        return self.cache.arrays(self.cached_array.name, self.cached_array.key, contents, make)

    def has(self, content: str) -> bool:
        return os.path.exists(array_file(self._folder, content))

    def fill(self, records: Records, title: str, batch_size: int = 1) -> None:
        """Compute ahead of need, so that the ranks share the work and loader workers only read."""
        rows = range(len(records))

        def fill_batch(start: int) -> None:
            self.get([records.path(row) for row in rows[start : start + batch_size]])

        shared_map(fill_batch, rows[::batch_size], title)
