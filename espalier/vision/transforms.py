"""How an image is laid on a network's input."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np

from espalier.vision.images import DecodedImage

GREY = (128, 128, 128)
Fit = Literal["stretch", "letterbox", "crop"]


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """With at most `side` pixels each way."""
    scale = side / max(pixels.shape[:2])
    if scale >= 1:
        return pixels
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def with_area(pixels: np.ndarray, side: int, step: int) -> np.ndarray:
    """With about the area of a square of this side, whatever the shape, and so the same cost. Sides count in steps."""
    scale = side / np.sqrt(pixels.shape[0] * pixels.shape[1])
    size = [int(np.clip(round(old * scale / step) * step, min(64, side), 2 * side)) for old in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


class ResizeTransform(NamedTuple):
    """Where a whole image lies on a square canvas, in fractions of the canvas. A negative width mirrors it."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    @classmethod
    def fitting(cls, size: tuple[float, float], fit: Fit) -> ResizeTransform:
        if fit == "stretch":
            return cls()
        side = max(size) if fit == "letterbox" else min(size)
        width, height = size[0] / side, size[1] / side
        return cls((1 - width) / 2, (1 - height) / 2, width, height)

    def mirrored(self) -> ResizeTransform:
        return ResizeTransform(1 - self.left, self.top, -self.width, self.height)

    def apply(self, pixels: np.ndarray, side: int, fit: Fit) -> np.ndarray:
        """The canvas, (side, side, 3). As in darknet, a stretch repeats the image's edge and a letterbox is grey."""
        scale_x, scale_y = self.width * side / pixels.shape[1], self.height * side / pixels.shape[0]
        # OpenCV's coordinates count from the centre of the first pixel, ours from its corner.
        shift_x, shift_y = self.left * side + (scale_x - 1) / 2, self.top * side + (scale_y - 1) / 2
        matrix = np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y]])
        border = cv2.BORDER_CONSTANT if fit == "letterbox" else cv2.BORDER_REPLICATE
        return cv2.warpAffine(pixels, matrix, (side, side), borderMode=border, borderValue=GREY)

    def apply_to_cells(self, cells: np.ndarray) -> np.ndarray:
        """The same for a feature map (H, W, C). Cells are picked, never blended, so that they stay real ones."""

        def sources(count: int, start: float, extent: float) -> np.ndarray:
            return (((np.arange(count) + 0.5) / count - start) / extent * count).astype(int).clip(0, count - 1)

        return cells[np.ix_(sources(len(cells), self.top, self.height), sources(cells.shape[1], self.left, self.width))]

    def to_canvas(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Boxes (N, 4) in pixels of the image, as fractions of the canvas, clipped to it."""
        corners = boxes.reshape(-1, 2, 2) / size * (self.width, self.height) + (self.left, self.top)
        return np.sort(corners, axis=1).reshape(-1, 4).clip(0, 1)

    def to_image(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Boxes (N, 4) in fractions of the canvas, as pixels of the image, clipped to it."""
        corners = (boxes.reshape(-1, 2, 2) - (self.left, self.top)) / (self.width, self.height)
        return (np.sort(corners, axis=1).clip(0, 1) * size).reshape(-1, 4)


def resize_all(images: Sequence[DecodedImage], side: int, fit: Fit) -> tuple[np.ndarray, list[ResizeTransform]]:
    """A batch (B, side, side, 3) for evaluation or prediction, and where each image lies in it."""
    transforms = [ResizeTransform.fitting(image.size, fit) for image in images]
    canvases = [at.apply(image.pixels, side, fit) for image, at in zip(images, transforms, strict=True)]
    return np.stack(canvases), transforms
