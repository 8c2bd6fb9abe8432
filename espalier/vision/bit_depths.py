"""Images of more than 8 bits a channel, whose files do not say what range their values have."""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

# Floats from 0 to 1, and whole numbers of 8 to 16 bits. Cameras store 10, 12 or 14 bits in files of 16.
USUAL_TOPS = (1, 255, 1023, 4095, 16383, 65535)
LEAST_CONTRAST = 1 / 8  # of the range


def as_bytes(values: np.ndarray) -> np.ndarray:
    """Scaled from the smallest usual range that holds them. Where little would be left to see, from their own."""
    values = values.astype(np.float32)
    numbers = values[np.isfinite(values)]
    if not numbers.size:
        raise ValueError("none of its values is a finite number")
    least, most = float(numbers.min()), float(numbers.max())
    low, high = 0.0, next((top for top in USUAL_TOPS if top >= most), most)
    is_usual = least >= 0 and high in USUAL_TOPS and most - least >= LEAST_CONTRAST * high
    if not is_usual and most > least:
        low, high = least, most
    shares = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) - low) / (high - low)
    return np.round(255 * shares.clip(0, 1)).astype(np.uint8)


def has_deep_colour(file: ImageFile.ImageFile) -> bool:
    """Of 16-bit colours, Pillow would keep only the upper 8 bits. Ask before the file is decoded."""
    return file.format in ("PNG", "TIFF") and any(
        "RGB" in str(tile.args) and ";16" in str(tile.args) for tile in file.tile
    )


def read_deep_colour(stream: BinaryIO) -> Image.Image:
    import cv2  # slow to import, and seldom needed here

    stream.seek(0)
    values = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its 16-bit colours are damaged")
    colours = as_bytes(values[..., 2::-1])  # OpenCV's order is blue, green, red
    opacity = (values[..., 3:] // 256).astype(np.uint8)
    return Image.fromarray(np.concatenate([colours, opacity], axis=2))
