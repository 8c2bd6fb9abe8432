"""Random changes to training images."""

from typing import Annotated

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from espalier.settings.validation import Fraction, Settings
from espalier.vision.transforms import Fit, ResizeTransform

type ColourChange = tuple[float, float, float]  # a shift as a share of the hue circle; factors on saturation and value
UNCHANGED = (0, 1, 1)
OPENCV_HUES = 180  # the steps of its hue circle


class Recolouring(Settings):
    """The limits of a random change in HSV space."""

    hue: Annotated[float, Field(ge=0, le=0.5)]
    saturation: PositiveFloat
    exposure: PositiveFloat

    def draw_colours(self, rng: np.random.Generator) -> ColourChange:
        if (self.hue, self.saturation, self.exposure) == UNCHANGED:
            return UNCHANGED
        hue_shift = rng.uniform(-self.hue, self.hue)
        return hue_shift, _random_factor(self.saturation, rng), _random_factor(self.exposure, rng)


def recolour(pixels: np.ndarray, change: ColourChange) -> np.ndarray:
    """Apply a change to RGB bytes (H, W, 3), with one look-up table for each HSV channel."""
    if change == UNCHANGED:
        return pixels
    hue_shift, saturation_factor, value_factor = change
    levels = np.arange(256)
    hues = (levels + round(OPENCV_HUES * hue_shift)) % OPENCV_HUES
    saturations = (levels * saturation_factor).round().clip(0, 255)
    values = (levels * value_factor).round().clip(0, 255)
    table = np.stack([hues, saturations, values], axis=1).astype(np.uint8)[None]
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    return cv2.cvtColor(cv2.LUT(hsv, table), cv2.COLOR_HSV2RGB)


def recolour_batch(images: Tensor, changes: Tensor) -> Tensor:
    """The same as `recolour`, in a few operations that a GPU is good at.

    Args:
        images: (B, H, W, 3) RGB bytes.
        changes: (B, 3), a `ColourChange` for each image.
    """
    hue_shift, saturation_factor, value_factor = changes.T[..., None, None, None]
    pixels = images.float()

    # RGB to HSV. Hue counts in sixths of its circle: red is 0, green is 2 and blue is 4.
    value, brightest = pixels.max(3, keepdim=True)
    chroma = value - pixels.amin(3, keepdim=True)
    next_channel = pixels.gather(3, (brightest + 1) % 3)
    previous_channel = pixels.gather(3, (brightest + 2) % 3)
    hue = 2 * brightest + (next_channel - previous_channel) / chroma.clamp(min=1)
    saturation = chroma / value.clamp(min=1)

    hue = hue + 6 * hue_shift
    saturation = (saturation * saturation_factor).clamp(max=1)
    value = (value * value_factor).clamp(max=255)

    # HSV to RGB. A channel is dimmed by how far the hue is from that channel's own.
    channel = torch.arange(3, device=images.device)
    sector = (hue + 5 - 2 * channel) % 6
    dimming = torch.minimum(sector, 4 - sector).clamp(0, 1)
    return (value * (1 - saturation * dimming)).round().byte()


class Augmentation(Recolouring):
    """For detection. `configs/data/coco_imagenet.yaml` explains each setting."""

    jitter: Annotated[float, Field(ge=0, lt=0.5)]
    flip: Fraction
    vertical_flip: Fraction = 0
    quarter_turns: bool = False
    mosaic: Fraction = 0
    zoom: Annotated[float, Field(ge=1, le=4)] = 1

    def draw_transform(self, size: tuple[int, int], fit: Fit, rng: np.random.Generator) -> ResizeTransform:
        """Where an image of this width and height goes on the network's input."""
        transform = self._jittered_crop(rng) if fit == "stretch" else self._jittered_letterbox(size, fit, rng)
        return transform.mirrored() if rng.random() < self.flip else transform

    def _jittered_crop(self, rng: np.random.Generator) -> ResizeTransform:
        """As darknet did in 2017: move each edge, crop, and stretch."""
        left, right, top, bottom = rng.uniform(-self.jitter, self.jitter, 4)
        width = 1 / (1 - left - right)
        height = 1 / (1 - top - bottom)
        return ResizeTransform(-left * width, -top * height, width, height)

    def _jittered_letterbox(self, size: tuple[int, int], fit: Fit, rng: np.random.Generator) -> ResizeTransform:
        """As darknet did later: perturb the aspect ratio, and fit the image in at a random offset."""
        width_factor, height_factor = 1 + rng.uniform(-self.jitter, self.jitter, 2)
        centred = ResizeTransform.fitting((size[0] * width_factor, size[1] * height_factor), fit)
        left = rng.random() * (1 - centred.width)
        top = rng.random() * (1 - centred.height)
        return ResizeTransform(left, top, centred.width, centred.height)


class Cropping(Settings):
    """A random crop, rotation and flip, for images without boxes."""

    sides: tuple[PositiveFloat, PositiveFloat]  # the smallest and largest crop, as shares of the image's side
    aspect: PositiveFloat | None  # None: the crop has the image's own shape
    rotation: Annotated[float, Field(ge=0, le=180)]
    flip: Fraction

    def needed_side(self, size: int) -> int:
        """The side of an image whose smallest crop still has `size` pixels."""
        return round(size / min(self.sides))

    def __call__(self, pixels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """From RGB bytes (H, W, 3) to a crop (size, size, 3)."""
        zoom = rng.uniform(1 / max(self.sides), 1 / min(self.sides))
        angle = np.radians(self.rotation) * rng.uniform(-1, 1)
        image_size = np.array([pixels.shape[1], pixels.shape[0]])
        if self.aspect is None:
            crop_size = image_size / zoom
        else:
            crop_size = image_size.min() * np.array([_random_factor(self.aspect, rng), 1]) / zoom
        margins = (image_size - crop_size).clip(0)
        centre = image_size / 2 + rng.uniform(-0.5, 0.5, 2) * margins
        mirror = -1 if rng.random() < self.flip else 1

        # The affine map from the output's pixels to the image's. OpenCV counts from the centre of the first pixel.
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation * (mirror, 1) * crop_size[:, None] / size
        offset = centre - 0.5 - linear.sum(1) * (size - 1) / 2
        matrix = np.column_stack([linear, offset])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _random_factor(limit: float, rng: np.random.Generator) -> float:
    """Between 1 and `limit`, and inverted half the time."""
    factor = 1 + rng.random() * (limit - 1)
    return factor if rng.random() < 0.5 else 1 / factor
