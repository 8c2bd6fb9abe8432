"""Images of more than 8 bits a channel, whose files do not say what range their values have."""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

# The highest value of floats from 0 to 1, and of integers of 8 to 16 bits. Cameras store 10, 12 or 14 bits in 16.
USUAL_MAXIMA = (1, 255, 1023, 4095, 16383, 65535)
MIN_CONTRAST = 1 / 8  # the share of a usual range that the values must span


def as_bytes(values: np.ndarray) -> np.ndarray:
    """Scale values of any range and shape to bytes. A NaN becomes black."""
    values = values.astype(np.float32)
    black, white = _black_and_white(values)
    finite = np.nan_to_num(values, nan=black, posinf=white, neginf=black)
    brightness = (finite - black) / (white - black)
    return np.round(255 * brightness.clip(0, 1)).astype(np.uint8)


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """The smallest usual range that holds the values. If that would leave little to see, their own range."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("none of its values is a finite number")
    lowest = float(finite.min())
    highest = float(finite.max())
    white = next((maximum for maximum in USUAL_MAXIMA if maximum >= highest), highest)

    is_in_usual_range = lowest >= 0 and white in USUAL_MAXIMA
    has_contrast = highest - lowest >= MIN_CONTRAST * white
    if (is_in_usual_range and has_contrast) or lowest == highest:
        return 0.0, white
    return lowest, highest


def has_deep_colour(file: ImageFile.ImageFile) -> bool:
    """Whether a file has 16-bit colours, of which Pillow would keep only the upper 8 bits. Ask before decoding it."""
    if file.format not in ("PNG", "TIFF"):
        return False
    raw_modes = [str(tile.args) for tile in file.tile]
    return any("RGB" in mode and ";16" in mode for mode in raw_modes)


def read_deep_colour(stream: BinaryIO) -> Image.Image:
    """Decode a file that `has_deep_colour` to 8-bit RGB or RGBA."""
    import cv2  # slow to import, and seldom needed here

    stream.seek(0)
    values = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its 16-bit colours are damaged")
    colours = as_bytes(values[..., 2::-1])  # OpenCV's order is blue, green, red
    opacity = (values[..., 3:] // 256).astype(np.uint8)
    return Image.fromarray(np.concatenate([colours, opacity], axis=2))
