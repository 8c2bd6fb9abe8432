"""Region proposals by selective search (Uijlings et al., 2013), in its fast mode."""

import cv2
import numpy as np
from pydantic import PositiveInt

from espalier.settings.validation import Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrink_to


class SelectiveSearch(Settings):
    """Call it with an image to get the boxes that may hold an object."""

    side: PositiveInt  # an image is shrunk to this longer side first
    min_side: PositiveInt  # of a box, in pixels of the shrunk image
    most: PositiveInt  # proposals for an image

    def __call__(self, image: DecodedImage) -> np.ndarray:
        """Propose boxes. The whole image is always the first.

        Returns:
            (N, 4) as x1, y1, x2, y2 in pixels of the image, largest first. OpenCV shuffles its boxes anew on each
            call, but this order is repeatable.
        """
        pixels = shrink_to(image.pixels, self.side)
        height, width = pixels.shape[:2]

        boxes = np.array([[0, 0, width, height]])
        if min(width, height) >= self.min_side:
            regions = _search(pixels)
            is_large_enough = regions[:, 2:].min(1) >= self.min_side
            boxes = np.unique(np.vstack([boxes, regions[is_large_enough]]), axis=0)

        areas = boxes[:, 2] * boxes[:, 3]
        largest = boxes[np.argsort(-areas, kind="stable")[: self.most]]
        corners = largest.reshape(-1, 2, 2).cumsum(1)  # (x, y), then (x + width, y + height)
        corners_in_image = corners * image.size / (width, height)
        return corners_in_image.reshape(-1, 4).astype(np.float32)


def _search(pixels: np.ndarray) -> np.ndarray:
    """OpenCV's regions of an RGB image, (N, 4) as x, y, width, height."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))  # OpenCV's order is blue, green, red
    search.switchToSelectiveSearchFast()
    return np.reshape(search.process(), (-1, 4))
