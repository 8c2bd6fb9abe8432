"""Images as the region network sees them: proposals and a source, each computed once."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espalier.io.cache import Cache
from espalier.loading.cache_room import CachedArray
from espalier.loading.feature_cache import FeatureCache
from espalier.proposals import SelectiveSearch
from espalier.records import Record
from espalier.settings.components import Config
from espalier.vision.images import DecodedImage, read_image, read_record_image
from rcnn_context.detector.network import WARP_SOURCE_SIDE, RegionNetwork


class View(NamedTuple):
    source: Tensor
    proposals: np.ndarray  # (N, 4) in pixels
    size: tuple[int, int]

    def fractions(self, boxes: np.ndarray) -> Tensor:
        return torch.from_numpy(boxes / (self.size * 2)).float()


class CachedViews:
    """Views of a data set's images. Proposals are cached, and so are the maps of a frozen backbone."""

    def __init__(self, search: SelectiveSearch, network: RegionNetwork, architecture: Config, cache: Cache) -> None:
        self.search, self.network, self.cache = search, network, cache
        self.maps = self._feature_cache(architecture) if network.is_shared else None

    def _feature_cache(self, architecture: Config) -> FeatureCache:
        backbone, size = self.network.backbone, self.network.settings.size

        @torch.no_grad()
        def compute(paths: list[Path]) -> list[np.ndarray]:
            return [self.network.source(read_image(path, WARP_SOURCE_SIDE)).numpy() for path in paths]

        cells = round(size / backbone.stride) ** 2
        settings = {"backbone": architecture, "area_of_square": size}
        return FeatureCache(self.cache, backbone, compute, settings, cells * backbone.channels, uses_dense_layers=False)

    def cached_arrays(self) -> list[CachedArray]:
        proposals = CachedArray("proposals", self.search.model_dump(), self.search.most * 4 * torch.float32.itemsize)
        return [proposals, self.maps.cached_array] if self.maps else [proposals]

    def __call__(self, root: Path, record: Record) -> View:
        proposals, size = self.proposals(root, record)
        return View(self.source(root, record), proposals, size)

    def proposals(self, root: Path, record: Record) -> tuple[np.ndarray, tuple[int, int]]:
        key = self.search.model_dump()
        found = self.cache.array("proposals", key, root / record.file, lambda: self.search(_read(root, record)))
        width, height = found[0, 2:].round().astype(int).tolist()  # the first is the whole image
        if all(record.size) and record.size != (width, height):
            _read(root, record)  # explains the difference
        return found, (width, height)

    def source(self, root: Path, record: Record) -> Tensor:
        if self.maps:
            return torch.from_numpy(self.maps.get([root / record.file])[0])
        return self.network.source(_read(root, record))


def _read(root: Path, record: Record) -> DecodedImage:
    return read_record_image(root, record, WARP_SOURCE_SIDE)
