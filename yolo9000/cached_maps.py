"""A frozen backbone's maps of a data set's images, each computed once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from espalier.distributed.devices import usable_cores
from espalier.io.cache import Cache, content_key, fingerprint
from espalier.loading.cache_room import CachedArray
from espalier.records import Records
from espalier.stages import shared_map
from espalier.vision.images import read_image
from espalier.vision.transforms import resize_all
from yolo9000.models.detector import Detector

PASS = {"cpu": 4, "cuda": 64}  # images at once


class CachedMaps:
    def __init__(self, detector: Detector, size: int, cache: Cache) -> None:
        weight = next(detector.backbone.parameters())
        self.detector, self.size, self.cache, self.device = detector, size, cache, weight.device
        self.key = [fingerprint(detector.backbone), repr(detector.backbone), size, str(weight.dtype)]

    @property
    def cached_array(self) -> CachedArray:
        backbone = self.detector.backbone
        cells = round(self.size / backbone.stride) ** 2
        return CachedArray("maps", self.key, cells * backbone.channels * torch.float16.itemsize)

    def __call__(self, paths: Sequence[Path]) -> list[np.ndarray]:
        """(H, W, C) each, in float16."""
        contents = list(map(content_key, paths))
        return self.cache.arrays("maps", self.key, contents, lambda new: self._compute([paths[at] for at in new]))

    def fill(self, records: Records, what: str) -> None:
        """Ahead of need, so that the ranks share the work and loader workers only read."""
        step = PASS[self.device.type]

        def compute(start: int) -> None:
            self([records.path(row) for row in range(len(records))[start : start + step]])

        shared_map(compute, range(0, len(records), step), f"Features of the {what} images")

    @torch.no_grad()
    def _compute(self, paths: list[Path]) -> np.ndarray:
        with ThreadPoolExecutor(usable_cores()) as pool:
            decoded_images = list(pool.map(lambda path: read_image(path, self.size), paths))
        images = torch.from_numpy(resize_all(decoded_images, self.size, "stretch")[0]).to(self.device)
        return self.detector.maps(images).to("cpu", torch.float16).contiguous().numpy()
