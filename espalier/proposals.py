"""Region proposals by selective search (Uijlings et al., 2013), in its fast mode."""

import cv2
import numpy as np
from pydantic import PositiveInt

from espalier.settings.validation import Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrunk


class SelectiveSearch(Settings):
    side: PositiveInt  # an image is shrunk to this longer side first
    min_side: PositiveInt  # of a box, in pixels of the shrunk image
    most: PositiveInt

    def __call__(self, image: DecodedImage) -> np.ndarray:
        """(N, 4), largest first. OpenCV shuffles its boxes anew on each call; this order is repeatable."""
        pixels = shrunk(image.pixels, self.side)
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))
        search.switchToSelectiveSearchFast()
        whole = np.array([[0, 0, pixels.shape[1], pixels.shape[0]]])
        found = np.reshape(search.process(), (-1, 4)) if min(pixels.shape[:2]) >= self.min_side else whole
        found = np.unique(np.vstack([whole, found[found[:, 2:].min(1) >= self.min_side]]), axis=0)
        found = found[np.argsort(-found[:, 2] * found[:, 3], kind="stable")[: self.most]]
        corners = found.reshape(-1, 2, 2).cumsum(1) * image.size / whole[0, 2:]
        return corners.reshape(-1, 4).astype(np.float32)
