"""Running a tagger over image files."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
    """Reads image files and extracts their features. Those of frozen networks are cached, each by itself.

    Args:
        taggers: From `with_siglip`. Their features stand side by side.
        architecture: Of the first one's backbone, from `BackboneFactory.architecture`. It is part of the cache's key.
        cache: Where the features are kept.
    """

    def __init__(self, taggers: Sequence[Tagger], architecture: Config, cache: Cache) -> None:
        self.tagger = taggers[0]
        self.side = max(tagger.side for tagger in taggers)
        self.frozen_taggers = [tagger for tagger in taggers if isinstance(tagger, KernelTagger)]
        self.feature_caches = []
        for tagger in self.frozen_taggers:
            settings = {"backbone": architecture if tagger is self.tagger else "siglip", "probed_views": tagger.views}
            compute = partial(_features_of, tagger, self._read)
            self.feature_caches.append(FeatureCache(cache, tagger.backbone, compute, settings, len(tagger.emphasis)))

    def __call__(self, paths: Sequence[Path], regions: Regions | None = None) -> ImageFeatures:
        """With `regions`, a softmax tagger also finds the likeliest tag of each region."""
        contents = [content_key(path) for path in paths]
        identities = torch.tensor([int(content[:IDENTITY_DIGITS], 16) for content in contents])
        region_tags = torch.zeros(len(paths), 0, dtype=torch.bool)
        if self.feature_caches:
            missing = [path for path, content in zip(paths, contents, strict=True) if not self.is_cached(content)]
            decoded = dict(zip(missing, self._read(missing), strict=True))
            return ImageFeatures(self.cached_features(paths, contents, decoded), identities, region_tags)

        images = self._read(paths)
        if regions and isinstance(self.tagger, SoftmaxTagger):
            region_tags = torch.from_numpy(self.tagger.region_tags(images, regions))
        return ImageFeatures(self.tagger.features(images), identities, region_tags)

    def is_cached(self, content: str) -> bool:
        return all(feature_cache.has(content) for feature_cache in self.feature_caches)

    def cached_features(
        self, paths: Sequence[Path], contents: Sequence[str], decoded: Mapping[Path, DecodedImage]
    ) -> Tensor:
        """(N, D) `decoded` has the images that are not cached, so that the networks share one decoding."""

        def read(missing: Sequence[Path]) -> list[DecodedImage]:
            return [decoded.get(path) or read_image(path, self.side) for path in missing]

        parts = [
            np.stack(feature_cache.get_by_content(paths, contents, partial(_features_of, tagger, read)))
            for tagger, feature_cache in zip(self.frozen_taggers, self.feature_caches, strict=True)
        ]
        return torch.from_numpy(np.hstack(parts))

    def emphasis(self) -> Tensor:
        """(D,) See `KernelTagger.emphasis`."""
        return torch.cat([tagger.emphasis for tagger in self.frozen_taggers])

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
        return [feature_cache.cached_array for feature_cache in self.feature_caches]

    def _read(self, paths: Sequence[Path]) -> list[DecodedImage]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(lambda path: read_image(path, self.side), paths))


def _features_of(tagger: Tagger, read: Callable[[Sequence[Path]], list[DecodedImage]], paths: list[Path]) -> np.ndarray:
    return tagger.features(read(paths)).numpy()
