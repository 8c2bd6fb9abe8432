"""Catching boxes that cannot be meant as they were read."""

import numpy as np

from espalier.errors import UserError
from espalier.io.findings import skippable
from espalier.loading.data_problems import image_sizes
from espalier.records import Records

from .object_log import warn

MIN_BOXES_FOR_A_PATTERN = 10
MAX_MEASURED_IMAGES = 200  # these are opened where the annotations state no sizes
OUTSIDE_SLACK = 0.02  # of the image's side


def look_like_fractions(corners: np.ndarray) -> bool:
    """Whether most boxes (N, 4) are smaller than a pixel, or end in the image's first pixel."""
    sides = corners[:, 2:] - corners[:, :2]
    is_tiny = (np.abs(sides).max(axis=1) <= 1) | (np.abs(corners).max(axis=1) <= 1.5)
    is_known = corners.any(axis=1)  # fractions of an image that cannot be read give zeros
    return bool((is_tiny & is_known).sum() > is_known.sum() / 2)


def look_like_corners(corners: np.ndarray) -> bool:
    """Whether a file's x2 and y2 were taken for a width and a height.

    Then every box (N, 4) is wider than its x1 and taller than its y1.
    """
    sides = corners[:, 2:] - corners[:, :2]
    return len(corners) >= MIN_BOXES_FOR_A_PATTERN and bool((sides > corners[:, :2]).all())


def check_plausible(records: Records, source: str) -> None:
    """Refuse boxes that were written in other units, or another order, than their format says."""
    boxes = records.box_table()
    with skippable():
        if look_like_fractions(boxes.corners):
            raise UserError(
                f"Most boxes of {source} are no larger than a pixel. They seem to be fractions of the image where "
                "pixels are expected, or to have been divided by the image's size twice."
            )
        sizes = image_sizes(records, MAX_MEASURED_IMAGES)[boxes.images]
        has_size = sizes.all(axis=1)
        if has_size.sum() >= MIN_BOXES_FOR_A_PATTERN:
            _check_positions(boxes.corners[has_size], sizes[has_size], source)


def _check_positions(corners: np.ndarray, sizes: np.ndarray, source: str) -> None:
    """`sizes` (N, 2) are those of each box's image."""
    fractions = corners / np.tile(sizes, 2)
    is_outside = ((fractions < -OUTSIDE_SLACK) | (fractions > 1 + OUTSIDE_SLACK)).any(axis=1)
    outside_share = is_outside.mean()
    finding = f"{outside_share:.0%} of the boxes of {source} reach outside their images."
    if outside_share >= 0.1 and look_like_corners(corners):
        raise UserError(
            f"{finding} They seem to be the corners x1, y1, x2, y2, where a position, a width and a height are "
            "expected."
        )
    if outside_share > 0.5:
        raise UserError(
            f"{finding} Were the images resized after they were labelled, or do the numbers follow another format?"
        )
    if fractions.max() < 0.25:
        warn(f"All boxes of {source} lie in the top left corner. Are they percentages, or of smaller images?")
