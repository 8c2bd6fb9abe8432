"""JPEG files that lack their last bytes, which viewers show as usual.

Pillow's own switch for them holds for the whole process, and would accept a file of which any part is missing.
"""

import io

import numpy as np
from PIL import Image

MOST_LOST_SHARE = 0.05  # of the pixels
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
LAST_COEFFICIENT = 63
FILLER = 128  # the grey that the decoder gives to blocks without data


def completed_jpeg(content: bytes) -> io.BytesIO:
    """The file with an end marker added. Raises a `ValueError` if more than its last few blocks are lost."""
    completed = io.BytesIO(content + END_OF_IMAGE)
    if not _reaches_full_detail(content) or _lost_share(completed) > MOST_LOST_SHARE:
        raise ValueError("the file is cut short, and part of the image is missing")
    return completed


def _reaches_full_detail(content: bytes) -> bool:
    """Whether the last scan is the finest. A progressive JPEG that is cut early has all its pixels, but blurred."""
    scan = content.rpartition(START_OF_SCAN)[2]
    header_length = int.from_bytes(scan[:2])
    if not 2 < header_length <= len(scan):
        return False
    last_coefficient, bit_range = scan[header_length - 2 : header_length]
    lowest_bit = bit_range & 0x0F
    return last_coefficient == LAST_COEFFICIENT and lowest_bit == 0


def _lost_share(completed: io.BytesIO) -> float:
    """The share of the image that the decoder had to fill: the grey that reaches up from the bottom edge."""
    with Image.open(completed) as file:
        file.draft(None, (1, 1))  # a pixel for each block
        values = np.atleast_3d(np.asarray(file, int))
    is_filler = (abs(values - FILLER) <= 1).all(axis=2)
    reaches_bottom = np.logical_and.accumulate(is_filler[::-1], axis=0)
    return float(reaches_bottom.mean())
