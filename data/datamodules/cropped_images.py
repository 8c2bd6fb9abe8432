"""A training image without boxes, as the classifier and the tagger see it."""

from dataclasses import dataclass

import numpy as np

from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Records
from espalier.vision.images import read_image

from ..augmentation import Cropping, Recolouring, recolour
from ..plug_ins import CustomAugmentation


@dataclass(frozen=True)
class CroppedImages:
    records: Records
    cropping: Cropping
    custom_augmentation: CustomAugmentation | None = None
    recolouring: Recolouring | None = None

    def __call__(self, plan: BatchPlan) -> np.ndarray:
        """(B, size, size, 3) RGB bytes."""
        return np.stack([self._image(draw, plan.size) for draw in plan.draws])

    def _image(self, draw: Draw, size: int) -> np.ndarray:
        rng = np.random.default_rng(draw.seed)
        image = read_image(self.records.path(draw.row), self.cropping.needed_side(size))
        pixels = self.cropping(image.pixels, size, rng)
        if self.custom_augmentation:
            pixels = self.custom_augmentation.without_boxes(pixels, draw)
        if self.recolouring:
            pixels = recolour(pixels, self.recolouring.draw_colours(rng))
        return pixels
