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
from espalier.io.cache import Cache, content_key, fingerprint
from espalier.loading.cache_room import CachedArray
from espalier.records import Records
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

    def __init__(self, tagger: Any, cache: Cache) -> None:
        self.tagger, self.cache, self.key = tagger, cache, None
        if isinstance(tagger, KernelTagger):
            dtype = str(next(tagger.parameters()).dtype)
            self.key = [fingerprint(tagger.backbone), repr(tagger.backbone), tagger.views, dtype]

    def cached_arrays(self) -> list[CachedArray]:
        if not self.key:
            return []
        return [CachedArray("summaries", self.key, len(self.tagger.emphasis()) * torch.float16.itemsize)]

    def __call__(self, paths: Sequence[Path], regions: Regions | None = None) -> Sights:
        contents = list(map(content_key, paths))
        identities = torch.tensor([int(content[:15], 16) for content in contents])
        in_regions = torch.zeros(len(paths), 0, dtype=torch.bool)
        if self.key:
            arrays = self.cache.arrays(
                "summaries",
                self.key,
                contents,
                lambda new: self.tagger.features(self._read([paths[at] for at in new])).numpy(),
            )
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
