"""Resizing an image to a network's input, and moving its boxes there and back."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np

from espalier.vision.images import DecodedImage

GREY = (128, 128, 128)
MIN_AREA_SIDE = 64  # `resize_to_area` makes no side shorter
SIZE_STEP = 32  # an input size is a multiple of this

# How an image fills a square: distorted to it, scaled to lie inside it, or scaled to cover it.
# With `area` there is no square: the image keeps its shape, and is scaled to the square's area.
Fit = Literal["stretch", "letterbox", "crop", "area"]


def shrink_to(pixels: np.ndarray, side: int) -> np.ndarray:
    """An image (H, W, 3) with at most `side` pixels each way. A smaller one is returned as it is."""
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    if scale >= 1:
        return pixels
    new_width = max(1, round(width * scale))
    new_height = max(1, round(height * scale))
    return cv2.resize(pixels, (new_width, new_height), interpolation=cv2.INTER_AREA)


def resize_to_area(pixels: np.ndarray, side: int, step: int) -> np.ndarray:
    """Resize an image to about the area of a square, but keep its shape. All images then cost a network the same.

    Args:
        pixels: (H, W, 3).
        side: Of the square. Neither side of the result is more than twice as long.
        step: The new sides are rounded to multiples of it.
    """
    height, width = pixels.shape[:2]
    scale = side / np.sqrt(height * width)

    def scaled(length: int) -> int:
        in_steps = round(length * scale / step) * step
        return int(np.clip(in_steps, min(MIN_AREA_SIDE, side), 2 * side))

    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return cv2.resize(pixels, (scaled(width), scaled(height)), interpolation=interpolation)


def frame_sides(image_sizes: np.ndarray, fit: Fit) -> np.ndarray:
    """For images of these widths and heights (N, 2): the lengths (N, 2) that become the side of the input."""
    if fit == "stretch":
        return image_sizes
    sides = {"letterbox": image_sizes.max(1), "crop": image_sizes.min(1), "area": np.sqrt(image_sizes.prod(1, float))}
    return sides[fit][:, None].repeat(2, axis=1)


class ResizeTransform(NamedTuple):
    """Where a whole image lies on the canvas, which is the network's input, in fractions of the canvas.

    The image may reach beyond the canvas, which crops it. A negative width mirrors it.
    """

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    @classmethod
    def fitting(cls, size: tuple[float, float], fit: Fit) -> ResizeTransform:
        """For an image of this width and height, on a square canvas."""
        if fit == "stretch":
            return cls()
        side = max(size) if fit == "letterbox" else min(size)
        return cls.centred(size[0] / side, size[1] / side)

    @classmethod
    def centred(cls, width: float, height: float) -> ResizeTransform:
        return cls((1 - width) / 2, (1 - height) / 2, width, height)

    def mirrored(self) -> ResizeTransform:
        """With the canvas flipped from left to right."""
        return ResizeTransform(1 - self.left, self.top, -self.width, self.height)

    def apply(self, pixels: np.ndarray, side: int, fit: Fit) -> np.ndarray:
        """Draw an image (H, W, 3) on a canvas (side, side, 3).

        `fit` decides only what fills the margin. As in darknet, it is grey for a letterbox, and else the image's edge.
        """
        image_height, image_width = pixels.shape[:2]
        scale_x = self.width * side / image_width
        scale_y = self.height * side / image_height
        # OpenCV's coordinates count from the centre of the first pixel, ours from its corner.
        shift_x = self.left * side + (scale_x - 1) / 2
        shift_y = self.top * side + (scale_y - 1) / 2
        matrix = np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y]])
        border = cv2.BORDER_CONSTANT if fit == "letterbox" else cv2.BORDER_REPLICATE
        return cv2.warpAffine(pixels, matrix, (side, side), borderMode=border, borderValue=GREY)

    def apply_to_cells(self, cells: np.ndarray) -> np.ndarray:
        """Like `apply`, for a feature map (H, W, C). The result has the same shape.

        Each cell is copied from the nearest one. A blend of cells would be a feature that no image gives.
        """
        rows = _source_cells(cells.shape[0], self.top, self.height)
        columns = _source_cells(cells.shape[1], self.left, self.width)
        return cells[np.ix_(rows, columns)]

    def to_canvas(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Boxes (N, 4) in pixels of an image of this width and height, as fractions of the canvas, clipped to it."""
        in_image = boxes.reshape(-1, 2, 2) / size
        on_canvas = in_image * (self.width, self.height) + (self.left, self.top)
        return _top_left_first(on_canvas).reshape(-1, 4).clip(0, 1)

    def to_image(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Boxes (N, 4) in fractions of the canvas, as pixels of an image of this width and height, clipped to it."""
        on_canvas = boxes.reshape(-1, 2, 2)
        in_image = (on_canvas - (self.left, self.top)) / (self.width, self.height)
        in_pixels = _top_left_first(in_image).clip(0, 1) * size
        return in_pixels.reshape(-1, 4)


def batchable_groups(images: Sequence[DecodedImage], fit: str) -> list[list[int]]:
    """The positions of the images that `resize_all` can take together."""
    groups = defaultdict(list)
    for position, image in enumerate(images):
        groups[image.pixels.shape if fit == "area" else None].append(position)
    return list(groups.values())


def _source_cells(count: int, start: float, extent: float) -> np.ndarray:
    """Along one axis of `count` cells: the cell of the image that lies under the centre of each cell of the canvas."""
    centres = (np.arange(count) + 0.5) / count
    in_image = (centres - start) / extent
    return (in_image * count).astype(int).clip(0, count - 1)


def _top_left_first(corners: np.ndarray) -> np.ndarray:
    """Put the two corners of each box, (N, 2, 2), back in order. Mirroring swaps x1 and x2."""
    return np.sort(corners, axis=1)


def resize_all(
    images: Sequence[DecodedImage], side: int, fit: Fit, step: int = 1
) -> tuple[np.ndarray, list[ResizeTransform]]:
    """Make a batch for evaluation or prediction.

    Args:
        images: With the fit `area`, they must have the same size.
        side: Of the square.
        fit: How an image fills it.
        step: As for `resize_to_area`. The other fits ignore it.

    Returns:
        The canvases, (B, H, W, 3) as RGB bytes, and the transform of each image.
    """
    if fit == "area":
        canvases = [resize_to_area(image.pixels, side, step) for image in images]
        return np.stack(canvases), [ResizeTransform()] * len(images)
    transforms = [ResizeTransform.fitting(image.size, fit) for image in images]
    canvases = [transform.apply(image.pixels, side, fit) for image, transform in zip(images, transforms, strict=True)]
    return np.stack(canvases), transforms
