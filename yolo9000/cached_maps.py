"""The feature cache of a detector whose backbone is frozen, and whether there is disk and time for it."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from espalier.backbones.siglip_images import SiglipImages
from espalier.distributed.devices import MOST_STREAMS, network_streams, stream_count, usable_cores
from espalier.distributed.ranks import gather, rank_and_count
from espalier.io.cache import Cache, format_bytes
from espalier.io.console import say
from espalier.loading.cache_room import missing_bytes
from espalier.loading.feature_cache import FeatureCache
from espalier.loading.inputs import THUMBNAIL_CHANNELS
from espalier.records import Records
from espalier.settings.components import Config
from espalier.vision.images import DecodedImage, read_image
from espalier.vision.transforms import SIZE_STEP, Fit, batchable_groups, resize_all
from yolo9000.models.detector import Detector

BATCH_SIZE = {"cpu": MOST_STREAMS, "cuda": 64}
MAX_DISK_SHARE = 0.9  # of the free space. Checkpoints need some too
SMALLEST_SIZE = 224
COST_POWER = 2.5  # time grows with this power of the side: between a convolution's 2 and attention's 4


@dataclass(frozen=True)
class FrozenFeatures:
    """Makes the cache for some images. With several ranks, all must call each method, and all get the same answer.

    Args:
        detector: In its form for inference.
        architecture: The backbone's.
        fit: How an image is resized.
        cache: The folder.
        splits: The images.
    """

    detector: Detector
    architecture: Config
    fit: Fit
    cache: Cache
    splits: Sequence[Records]

    def cache_at(self, size: int) -> FeatureCache:
        """Each image's `Features` at this input size, packed."""
        detector = self.detector
        channels = sum(detector.layout.channels) + (THUMBNAIL_CHANNELS if detector.needs_thumbnails else 0)
        cells = round(size / detector.cell) ** 2
        settings = {"backbone": self.architecture, "size": size, "fit": self.fit}
        settings |= {"channels": detector.layout.channels, "thumbnails": detector.needs_thumbnails}
        compute = partial(self._compute, lambda images: detector.features(images).packed(), size)
        return FeatureCache(self.cache, detector.backbone, compute, settings, cells * channels)

    def siglip_cache_at(self, size: int, encoder: SiglipImages) -> FeatureCache:
        """SigLIP's map (H, W, C) of each image, as the detector's input of this size shows it."""
        settings = {"size": size, "fit": self.fit, "cell": self.detector.cell}
        compute = partial(self._compute, encoder.maps, size)
        return FeatureCache(self.cache, encoder, compute, settings, encoder.cells**2 * encoder.channels)

    def _compute(self, network: Callable[[Tensor], Tensor], size: int, paths: list[Path]) -> list[np.ndarray]:
        device = self.detector.head.device

        @torch.no_grad()
        def encode(images: list[DecodedImage]) -> np.ndarray:
            batch, _ = resize_all(images, size, self.fit, self.detector.cell)
            return network(torch.from_numpy(batch).to(device)).to("cpu", torch.float16).contiguous().numpy()

        with ThreadPoolExecutor(usable_cores()) as pool:
            images = list(pool.map(lambda path: read_image(path, size), paths))
        if device.type == "cpu":
            with network_streams(stream_count(len(images), device)) as streams:
                return [array for (array,) in streams.map(encode, ([image] for image in images))]
        arrays: dict[int, np.ndarray] = {}
        for group in batchable_groups(images, self.fit):
            arrays.update(zip(group, encode([images[position] for position in group]), strict=True))
        return [arrays[position] for position in range(len(paths))]

    def fill(self, features: FeatureCache, title: str) -> None:
        splits = [records for records in self.splits if len(records)]
        batch_size = BATCH_SIZE[self.detector.head.device.type]
        for number, records in enumerate(splits, 1):
            features.fill(records, f"{title}, part {number} of {len(splits)}", batch_size)

    def reader(self, features: FeatureCache, title: str) -> Callable[[list[Path]], Tensor]:
        """A function that gives the arrays of a batch of images: from the cache, if there is room to fill it."""
        read = features.compute
        if self.has_room_for(features):
            self.fill(features, title)
            read = features.get
        return lambda paths: torch.from_numpy(np.stack(list(read(paths))))

    def has_room_for(self, features: FeatureCache) -> bool:
        needed = missing_bytes(self.cache, [features.cached_array], self.splits)
        free = self.cache.free_bytes()
        if all(gather(needed <= MAX_DISK_SHARE * free)):
            return True
        say(
            f"The features would take {format_bytes(needed)} of the cache {self.cache.root}, whose disk has "
            f"{format_bytes(free)} free. So they are computed as needed, which is slower. "
            "cache.dir can name another disk."
        )
        return False

    def largest_size_within(self, seconds: float, size: int, may_shrink: bool) -> int | None:
        """The largest input size up to `size` at which the cache can be filled in time. None if there is none."""
        features = self.cache_at(size)
        image_count = sum(map(len, self.splits))
        missing_count = missing_bytes(self.cache, [features.cached_array], self.splits) / features.cached_array.size
        seconds_per_image = max(gather(self._seconds_per_image(features))) / rank_and_count()[1]
        if max(gather(missing_count)) * seconds_per_image <= seconds:
            return size
        smaller_sizes = range(size - SIZE_STEP, SMALLEST_SIZE - 1, -SIZE_STEP) if may_shrink else ()
        for smaller in smaller_sizes:
            if image_count * seconds_per_image * (smaller / size) ** COST_POWER <= seconds:
                return smaller
        return None

    def _seconds_per_image(self, features: FeatureCache) -> float:
        records = self.splits[0]
        count = min(len(records), BATCH_SIZE[self.detector.head.device.type])
        paths = [records.path(row) for row in range(count)]
        features.compute(paths)  # a first pass is slow
        start = time.monotonic()
        features.compute(paths)
        return (time.monotonic() - start) / count
