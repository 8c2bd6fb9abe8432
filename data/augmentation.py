"""Random changes to training images."""

from typing import Annotated

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from espalier.settings.validation import Fraction, Settings
from espalier.vision.transforms import Fit, ResizeTransform

Colours = tuple[float, float, float]  # a share of the hue circle, and factors on saturation and value
UNCHANGED = (0, 1, 1)


class Recolouring(Settings):
    hue: Annotated[float, Field(ge=0, le=0.5)]
    saturation: PositiveFloat
    exposure: PositiveFloat

    def draw_colours(self, rng: np.random.Generator) -> Colours:
        if (self.hue, self.saturation, self.exposure) == UNCHANGED:
            return UNCHANGED
        return rng.uniform(-self.hue, self.hue), _factor(self.saturation, rng), _factor(self.exposure, rng)


def recolour(pixels: np.ndarray, colours: Colours) -> np.ndarray:
    if colours == UNCHANGED:
        return pixels
    levels = np.arange(256)
    hues = (levels + round(180 * colours[0])) % 180  # OpenCV's hue circle has 180 steps
    scaled = [(levels * factor).round().clip(0, 255) for factor in colours[1:]]
    table = np.stack([hues, *scaled], axis=1).astype(np.uint8)[None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)


def recolour_batch(images: Tensor, colours: Tensor) -> Tensor:
    """The same for bytes (B, H, W, 3) and changes (B, 3), in few operations that a GPU is good at."""
    turn, saturation, exposure = colours.T[..., None, None, None]
    pixels = images.float()
    (value, top), third = pixels.max(3, keepdim=True), torch.arange(3, device=images.device)
    spread = value - pixels.amin(3, keepdim=True)
    lean = (pixels.gather(3, (top + 1) % 3) - pixels.gather(3, (top + 2) % 3)) / spread.clamp(min=1)
    sextants = (2 * top + lean + 6 * turn + 5 - 2 * third) % 6
    depth = (spread / value.clamp(min=1) * saturation).clamp(max=1)
    return (
        ((value * exposure).clamp(max=255) * (1 - depth * torch.minimum(sextants, 4 - sextants).clamp(0, 1)))
        .round()
        .byte()
    )


class Augmentation(Recolouring):
    """For detection, as in darknet."""

    jitter: Annotated[float, Field(ge=0, lt=0.5)]
    flip: Fraction

    def place(self, size: tuple[int, int], fit: Fit, rng: np.random.Generator) -> ResizeTransform:
        if fit == "stretch":  # darknet of 2017: move each edge, crop, and stretch
            left, right, top, bottom = rng.uniform(-self.jitter, self.jitter, 4)
            width, height = 1 / (1 - left - right), 1 / (1 - top - bottom)
            transform = ResizeTransform(-left * width, -top * height, width, height)
        else:  # later darknet: perturb the aspect ratio, and fit it in at a random offset
            wider, taller = 1 + rng.uniform(-self.jitter, self.jitter, 2)
            _, _, width, height = ResizeTransform.fitting((size[0] * wider, size[1] * taller), fit)
            transform = ResizeTransform(rng.random() * (1 - width), rng.random() * (1 - height), width, height)
        return transform.mirrored() if rng.random() < self.flip else transform


class Cropping(Settings):
    """For images without boxes."""

    sides: tuple[PositiveFloat, PositiveFloat]
    aspect: PositiveFloat | None  # None: the crop has the image's own shape
    rotation: Annotated[float, Field(ge=0, le=180)]
    flip: Fraction

    def needs(self, size: int) -> int:
        """The side of an image whose smallest crop still has `size` pixels."""
        return round(size / min(self.sides))

    def __call__(self, pixels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        zoom, angle = (
            rng.uniform(1 / max(self.sides), 1 / min(self.sides)),
            np.radians(self.rotation) * rng.uniform(-1, 1),
        )
        whole = np.array(pixels.shape[1::-1])
        extent = (whole if self.aspect is None else whole.min() * np.array([_factor(self.aspect, rng), 1])) / zoom
        centre = whole / 2 + rng.uniform(-0.5, 0.5, 2) * (whole - extent).clip(0)
        mirror = -1 if rng.random() < self.flip else 1
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (mirror, 1)
        to_image = turn * extent[:, None] / size
        matrix = np.c_[to_image, centre - 0.5 - to_image.sum(1) * (size - 1) / 2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _factor(limit: float, rng: np.random.Generator) -> float:
    """Between 1 and `limit`, and inverted half the time."""
    factor = 1 + rng.random() * (limit - 1)
    return factor if rng.random() < 0.5 else 1 / factor
