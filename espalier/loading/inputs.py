"""The form in which a detector takes its images: as pixels, or as a frozen backbone's cached feature maps.

A cell is one position of a feature map. A thumbnail is the image at a few pixels for each cell, from which a network
can tell where in a cell an edge lies. It is cached with the map, so that training decodes no image.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.loading.feature_cache import FeatureCache
from espalier.records import Records

THUMBNAIL_CELL = 8  # the side of a cell in a thumbnail, in pixels
THUMBNAIL_CHANNELS = 3 * THUMBNAIL_CELL**2  # that a cell's pixels take up in the cache


class Features(NamedTuple):
    """What the backbone's half of a detector hands to the other half. The axis B may be missing."""

    maps: Tensor  # (B, H, W, C)
    thumbnails: Tensor | None  # (B, H x THUMBNAIL_CELL, W x THUMBNAIL_CELL, 3) RGB from 0 to 255

    def packed(self) -> Tensor:
        """One tensor for the cache, in which each cell's pixels follow its channels."""
        if self.thumbnails is None:
            return self.maps
        pixels = F.pixel_unshuffle(self.thumbnails.movedim(-1, -3), THUMBNAIL_CELL).movedim(-3, -1)
        return torch.cat([self.maps.float(), pixels], dim=-1)

    @classmethod
    def unpacked(cls, packed: Tensor, with_thumbnails: bool) -> Features:
        if not with_thumbnails:
            return cls(packed, None)
        pixels = packed[..., -THUMBNAIL_CHANNELS:].movedim(-1, -3)
        return cls(packed[..., :-THUMBNAIL_CHANNELS], F.pixel_shuffle(pixels, THUMBNAIL_CELL).movedim(-3, -1))


class BatchInputs(NamedTuple):
    """What a method asks of the batches of joint training."""

    size: int  # the side of an input for evaluation
    cell: int = 32  # with `data.fit=area`, an input's sides are multiples of this
    cache: FeatureCache | None = None  # its arrays stand in for the images
    with_thumbnails: bool = False  # whether those arrays hold them
    pseudo_boxed: Records | None = None  # the label-only training images. Those with boxes count as box images

    def cached_features(self, path: Path) -> Features:
        """Those of one image."""
        assert self.cache is not None
        (array,) = self.cache.get([path])
        return Features.unpacked(torch.from_numpy(array), self.with_thumbnails)

    def cached_batch(self, paths: list[Path]) -> Features:
        """Those of several images, whose maps have the same shape."""
        features = [self.cached_features(path) for path in paths]
        thumbnails = [thumbnail for _, thumbnail in features if thumbnail is not None]
        return Features(torch.stack([maps for maps, _ in features]), torch.stack(thumbnails) if thumbnails else None)
