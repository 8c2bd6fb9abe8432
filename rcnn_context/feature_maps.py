"""A frozen backbone's feature map of a whole image, which all boxes of the image share."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from espalier.backbones.base import Backbone, as_input
from espalier.io.cache import Cache
from espalier.loading.feature_cache import FeatureCache
from espalier.settings.components import Config
from espalier.vision.images import DecodedImage, read_image

MAX_IMAGE_SIDE = 1024  # a larger image is shrunk before regions are taken from it
MIN_INPUT_SIDE = 64  # of the image that the backbone sees


class MappedImage(NamedTuple):
    feature_map: Tensor  # (H, W, channels)
    size: tuple[int, int]  # the image's width and height


type MappedImages = Callable[[int], MappedImage]  # by an image's index


@torch.no_grad()
def feature_map(backbone: Backbone, image: DecodedImage, side: int) -> Tensor:
    """(H, W, channels) in float16 on the CPU. Every shape gets the area of a square of this side, and the same cost."""
    width, height = image.size
    scale = side / np.sqrt(width * height)
    sides = [round(length * scale / backbone.stride) * backbone.stride for length in image.size]
    input_size = np.clip(sides, MIN_INPUT_SIDE, 2 * side).tolist()

    pixels = cv2.resize(image.pixels, input_size, interpolation=cv2.INTER_AREA)
    batch = torch.from_numpy(pixels)[None].to(next(backbone.parameters()).device)
    return backbone(as_input(batch, backbone))[0].permute(1, 2, 0).to("cpu", torch.float16).contiguous()


def cached_feature_maps(backbone: Backbone, architecture: Config, side: int, cache: Cache) -> FeatureCache:
    """`architecture` is what `BackboneFactory.architecture` says of the backbone."""

    def compute(paths: list[Path]) -> list[np.ndarray]:
        return [feature_map(backbone, read_image(path, MAX_IMAGE_SIDE), side).numpy() for path in paths]

    settings = {"backbone": architecture, "area_of_square": side}
    cell_count = round(side / backbone.stride) ** 2
    return FeatureCache(cache, backbone, compute, settings, cell_count * backbone.channels, uses_dense_layers=False)
