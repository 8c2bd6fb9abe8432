"""A user's own augmentation and reader: building them from the config, and checking what they return."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from espalier.errors import NoDataError, UserError
from espalier.loading.sampling import Draw
from espalier.records import Records, Splits
from espalier.settings.components import build
from espalier.settings.validation import Settings

from .box_sets import BoxReader, BoxSet
from .reading.box_checks import check_plausible

AUGMENTATION_KEY = "data.custom_augmentation"
READER_KEY = "data.custom_reader"
_CUSTOM_STREAM = 1  # ends the seed of the user's generator, so that their draws do not move ours

type Augment = Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class CustomAugmentation:
    """Calls the user's `augment(pixels, boxes, rng) -> (pixels, boxes)` on a training image."""

    augment: Augment

    def __call__(self, pixels: np.ndarray, boxes: np.ndarray, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """Augment one image.

        Args:
            pixels: (H, W, 3) RGB bytes.
            boxes: (N, 4) as x1, y1, x2, y2, in pixels.
            draw: Seeds the generator that the user's code gets.

        Returns:
            Pixels and boxes of the same shapes. The boxes are clipped to the image, and some may be empty.
        """
        rng = np.random.default_rng((*draw.seed, _CUSTOM_STREAM))
        result = self.augment(pixels, boxes, rng)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError(f"{AUGMENTATION_KEY} should return the pair (pixels, boxes), not {_describe(result)}.")
        new_pixels = _checked_pixels(result[0], pixels.shape)
        new_boxes = _checked_boxes(result[1], len(boxes))
        height, width, _ = pixels.shape
        return new_pixels, new_boxes.clip(0, (width, height, width, height))

    def without_boxes(self, pixels: np.ndarray, draw: Draw) -> np.ndarray:
        return self(pixels, np.zeros((0, 4)), draw)[0]


def _checked_pixels(pixels: object, shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape != shape:
        raise UserError(
            f"{AUGMENTATION_KEY} should return its pixels as a uint8 array of shape {shape}, not {_describe(pixels)}."
        )
    return np.ascontiguousarray(pixels)  # a flip gives a view, which OpenCV may refuse


def _checked_boxes(returned: object, count: int) -> np.ndarray:
    try:
        boxes = np.asarray(returned, float)
    except (TypeError, ValueError) as error:
        raise UserError(f"{AUGMENTATION_KEY} should return its boxes as an array of numbers: {error}.") from error
    if count == boxes.size == 0:
        return np.zeros((0, 4))
    if boxes.shape != (count, 4):
        raise UserError(
            f"{AUGMENTATION_KEY} should return as many boxes as it was given, in an array of shape {(count, 4)}, "
            f"not {_describe(returned)}. To drop an object, return an empty box such as 0, 0, 0, 0 in its place."
        )
    if not np.isfinite(boxes).all():
        raise UserError(f"{AUGMENTATION_KEY} returned a box with a number that is not finite.")
    return boxes


@dataclass(frozen=True)
class CustomReader:
    """Calls the user's `reader(place, year) -> BoxSet | None` in place of our readers."""

    reader: BoxReader

    def __call__(self, place: Path, year: int | None) -> BoxSet:
        box_set = self.reader(place, year)
        if box_set is None:
            raise NoDataError(f"{READER_KEY} found no set in {place}.")
        if not isinstance(box_set, BoxSet):
            raise UserError(
                f"{READER_KEY} should return an espalier.data.box_sets.BoxSet or None, not {_describe(box_set)}."
            )
        for split, records in zip(Splits._fields, box_set.parts, strict=True):
            if records is None and split != "train":
                continue
            if not isinstance(records, Records):
                raise UserError(
                    f"{READER_KEY} should return its {split} images as Records, not {_describe(records)}. "
                    "Make them with Records.pack(folder, records)."
                )
            check_plausible(records, f"the {split} part of {place}")
        if not box_set.train:
            raise UserError(f"{READER_KEY} found no training images in {place}.")
        return box_set._replace(val=box_set.val or None, test=box_set.test or None)


class CustomAugmentationSettings(Settings):
    custom_augmentation: Any = None  # `build` checks it, and has the better message

    def build_augmentation(self) -> CustomAugmentation | None:
        if self.custom_augmentation is None:
            return None
        return CustomAugmentation(_build_callable(self.custom_augmentation, AUGMENTATION_KEY, "pixels, boxes, rng"))


class CustomReaderSettings(Settings):
    custom_reader: Any = None

    def build_reader(self, **format_settings: object) -> CustomReader | None:
        """`format_settings` are the data settings that choose one of our readers. They are refused beside a user's."""
        if self.custom_reader is None:
            return None
        for name, value in format_settings.items():
            if value is not None:
                raise UserError(f"data.{name}={value} has no effect beside {READER_KEY}. Set data.{name}=null.")
        return CustomReader(_build_callable(self.custom_reader, READER_KEY, "place, year"))


def _build_callable(config: Any, key: str, parameters: str) -> Callable:
    plug_in = build(config, key)
    if not callable(plug_in):
        raise UserError(f"{key} cannot be called. Give its class a method __call__(self, {parameters}).")
    return plug_in


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"a {value.dtype} array of shape {value.shape}"
    return "None" if value is None else f"an object of the type {type(value).__name__}"
