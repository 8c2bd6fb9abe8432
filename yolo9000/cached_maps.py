"""The feature cache of a detector whose backbone is frozen."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from espalier.distributed.devices import usable_cores
from espalier.io.cache import Cache
from espalier.loading.feature_cache import FeatureCache
from espalier.settings.components import Config
from espalier.vision.images import read_image
from espalier.vision.transforms import resize_all
from yolo9000.models.detector import Detector

BATCH_SIZE = {"cpu": 4, "cuda": 64}


def cached_maps(detector: Detector, architecture: Config, size: int, cache: Cache) -> FeatureCache:
    """The backbone's last map (H, W, C) of each image, which is stretched to a square of `size` pixels."""
    backbone = detector.backbone
    device = next(backbone.parameters()).device

    @torch.no_grad()
    def compute(paths: list[Path]) -> np.ndarray:
        with ThreadPoolExecutor(usable_cores()) as pool:
            decoded_images = list(pool.map(lambda path: read_image(path, size), paths))
        images, _ = resize_all(decoded_images, size, "stretch")
        maps = detector.backbone_maps(torch.from_numpy(images).to(device))[-1]
        return maps.to("cpu", torch.float16).contiguous().numpy()

    cells = round(size / backbone.stride) ** 2
    settings = {"backbone": architecture, "stretched_to": size}
    return FeatureCache(cache, backbone, compute, settings, cells * backbone.channels)
