"""Images as the region network sees them: proposals and a source, each computed once."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espalier.io.cache import Cache, fingerprint
from espalier.loading.cache_room import CachedArray
from espalier.proposals import SelectiveSearch
from espalier.records import Record
from espalier.vision.images import DecodedImage, read_record_image
from rcnn_context.detector.network import WARP_SOURCE_SIDE, RegionNetwork


class View(NamedTuple):
    source: Tensor
    proposals: np.ndarray  # (N, 4) in pixels
    size: tuple[int, int]

    def fractions(self, boxes: np.ndarray) -> Tensor:
        return torch.from_numpy(boxes / (self.size * 2)).float()


class CachedViews:
    """Views of a data set's images. Proposals are cached, and so are the maps of a frozen backbone."""

    def __init__(self, search: SelectiveSearch, network: RegionNetwork, cache: Cache) -> None:
        self.search, self.network, self.cache = search, network, cache
        if network.is_shared:
            backbone, dtype = network.backbone, str(network.classifier.weight.dtype)
            self.map_key = [fingerprint(backbone, skip="dense."), repr(backbone), network.settings.size, dtype]

    def cached_arrays(self) -> list[CachedArray]:
        proposals = CachedArray("proposals", self.search.model_dump(), self.search.most * 4 * torch.float32.itemsize)
        if not self.network.is_shared:
            return [proposals]
        backbone = self.network.backbone
        cells = round(self.network.settings.size / backbone.stride) ** 2
        return [proposals, CachedArray("features", self.map_key, cells * backbone.channels * torch.float16.itemsize)]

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
        if not self.network.is_shared:
            return self.network.source(_read(root, record))

        @torch.no_grad()
        def compute() -> np.ndarray:
            return self.network.source(_read(root, record)).numpy()

        return torch.from_numpy(self.cache.array("features", self.map_key, root / record.file, compute))


def _read(root: Path, record: Record) -> DecodedImage:
    return read_record_image(root, record, WARP_SOURCE_SIDE)
