"""Running a tagger over image files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from annotation.taggers.networks import KernelTagger, SoftmaxTagger, Tagger
from annotation.taggers.regions import Regions
from espalier.distributed.devices import usable_cores
from espalier.io.cache import Cache, content_key
from espalier.loading.cache_room import CachedArray
from espalier.loading.feature_cache import FeatureCache
from espalier.records import Records
from espalier.settings.components import Config
from espalier.stages import shared_map
from espalier.vision.images import DecodedImage, read_image

IMAGES_PER_JOB = 64
IDENTITY_DIGITS = 15  # hexadecimal digits of a file's hash: as many as fit an int64


class ImageFeatures(NamedTuple):
    """What a tagger extracts from N images."""

    features: Tensor  # (N, D) in float16
    identities: Tensor  # (N,) integers, equal for files with the same content
    region_tags: Tensor  # (N, T) booleans, or (N, 0) if regions were not asked for

    @classmethod
    def join(cls, batches: Sequence[tuple[Tensor, Tensor, Tensor]]) -> ImageFeatures:
        features, identities, region_tags = zip(*batches, strict=True)
        return cls(torch.cat(features), torch.cat(identities), torch.cat(region_tags))


class FeatureExtractor:
    """Reads image files and extracts their features. Those of a frozen backbone are cached.

    Args:
        tagger: From `Tagger.for_inference`.
        architecture: Of its backbone, from `BackboneFactory.architecture`. It is part of the cache's key.
        cache: Where the features are kept.
    """

    def __init__(self, tagger: Tagger, architecture: Config, cache: Cache) -> None:
        self.tagger = tagger
        self.feature_cache: FeatureCache | None = None
        if isinstance(tagger, KernelTagger):
            settings = {"backbone": architecture, "probed_views": tagger.views}
            feature_count = len(tagger.emphasis())
            self.feature_cache = FeatureCache(cache, tagger.backbone, self._compute, settings, feature_count)

    def __call__(self, paths: Sequence[Path], regions: Regions | None = None) -> ImageFeatures:
        """With `regions`, a softmax tagger also finds the likeliest tag of each region."""
        contents = [content_key(path) for path in paths]
        identities = torch.tensor([int(content[:IDENTITY_DIGITS], 16) for content in contents])
        region_tags = torch.zeros(len(paths), 0, dtype=torch.bool)
        if self.feature_cache:
            arrays = self.feature_cache.get_by_content(paths, contents)
            return ImageFeatures(torch.from_numpy(np.stack(arrays)), identities, region_tags)

        images = self._read(paths)
        if regions and isinstance(self.tagger, SoftmaxTagger):
            region_tags = torch.from_numpy(self.tagger.region_tags(images, regions))
        return ImageFeatures(self.tagger.features(images), identities, region_tags)

    def extract_split(self, records: Records, name: str, regions: Regions | None = None) -> ImageFeatures:
        """All images of a split. The ranks share the work, and a stage saves its progress under the split's `name`."""
        rows = range(len(records))

        def extract_batch(start: int) -> tuple[Tensor, Tensor, Tensor]:
            paths = [records.path(row) for row in rows[start : start + IMAGES_PER_JOB]]
            batch = self(paths, regions)
            return batch.features, batch.identities, batch.region_tags  # a stopped run stores them in this order

        title = f"Features of the {name} images"
        return ImageFeatures.join(shared_map(extract_batch, rows[::IMAGES_PER_JOB], title, key=f"{name}_features"))

    def cached_arrays(self) -> list[CachedArray]:
        return [self.feature_cache.cached_array] if self.feature_cache else []

    def _compute(self, paths: list[Path]) -> np.ndarray:
        return self.tagger.features(self._read(paths)).numpy()

    def _read(self, paths: Sequence[Path]) -> list[DecodedImage]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(lambda path: read_image(path, self.tagger.side), paths))
