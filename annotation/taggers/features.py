"""A data set's images as a tagger sees them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from annotation.taggers.networks import KernelTagger
from annotation.taggers.regions import Regions
from espalier.distributed.devices import usable_cores
from espalier.errors import UserError, some_of
from espalier.io.cache import Cache, content_key
from espalier.loading.cache_room import CachedArray
from espalier.loading.feature_cache import FeatureCache
from espalier.records import Records
from espalier.settings.components import Config
from espalier.vision.images import DecodedImage, read_image


class Sights(NamedTuple):
    features: Tensor  # (N, D) in float16
    identities: Tensor  # (N,) from the files' content
    regions: Tensor  # (N, T) of booleans, or (N, 0)

    @classmethod
    def join(cls, parts: Sequence[Sequence[Tensor]]) -> Sights:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Viewer:
    """The features of a frozen backbone are cached."""

    def __init__(self, tagger: Any, architecture: Config, cache: Cache) -> None:
        self.tagger = tagger
        self.cached: FeatureCache | None = None
        if isinstance(tagger, KernelTagger):
            settings = {"backbone": architecture, "probed_views": tagger.views}
            self.cached = FeatureCache(cache, tagger.backbone, self._compute, settings, len(tagger.emphasis()))

    def _compute(self, paths: list[Path]) -> np.ndarray:
        return self.tagger.features(self._read(paths)).numpy()

    def cached_arrays(self) -> list[CachedArray]:
        return [self.cached.cached_array] if self.cached else []

    def __call__(self, paths: Sequence[Path], regions: Regions | None = None) -> Sights:
        contents = list(map(content_key, paths))
        identities = torch.tensor([int(content[:15], 16) for content in contents])
        in_regions = torch.zeros(len(paths), 0, dtype=torch.bool)
        if self.cached:
            arrays = self.cached.get_by_content(paths, contents)
            return Sights(torch.from_numpy(np.stack(arrays)), identities, in_regions)
        images = self._read(paths)
        if regions:
            in_regions = torch.from_numpy(self.tagger.region_tags(images, regions))
        return Sights(self.tagger.features(images), identities, in_regions)

    def _read(self, paths: Sequence[Path]) -> list[DecodedImage]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(lambda path: read_image(path, self.tagger.side), paths))


def tag_table(records: Records, tags: Sequence[str]) -> csr_array:
    """(images, tags) of 0 and 1."""
    index = {tag: column for column, tag in enumerate(tags)}
    labels, rows = records.labels.flat()
    columns = np.array([index.get(name, -1) for name in records.classes], int)[labels]
    if (columns < 0).any():
        new = some_of(sorted(set(records.label_classes()) - set(tags)))
        raise UserError(f"The data has tags that this run did not start with: {new}. Choose another run.dir.")
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(records), len(tags)))
