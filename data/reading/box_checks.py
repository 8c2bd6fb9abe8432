"""Accounting for what a reader did not take as it stood, and catching boxes that cannot be meant as they were read."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from espalier.errors import UserError, some_of
from espalier.io.findings import OddRows, note, skippable
from espalier.records import Records
from espalier.vision.images import image_size

FEWEST_FOR_A_PATTERN = 10  # boxes
MEASURED_IMAGES = 200  # where the annotations state no sizes
_DOUBTS = {
    "score": "so they seem to be a detector's guesses. All of them are taken as true",
    "confidence": "so they seem to be a detector's guesses. All of them are taken as true",
    "angle": "whose unit and pivot are not known. They are read as upright boxes",
    "theta": "whose unit and pivot are not known. They are read as upright boxes",
}


class BoxAccount:
    """What a reader has to say of the objects of one input."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.objects = 0
        self.odd = OddRows(f"objects in {source}")
        self.unused: Counter[str] = Counter()  # keys, attributes and elements that hold something
        self.reshaped: Counter[str] = Counter()  # by the plural of the shape, such as "polygons"

    def pass_over(self, key: str, value: Any) -> None:
        if value and str(value).strip().lower() not in ("", "0", "0.0", "false", "unspecified"):
            self.unused[key] += 1

    def settle(self) -> None:
        self.odd.settle(self.objects)
        for shapes, count in self.reshaped.items():
            note(f"{self.source}: {count:,} {shapes} are read as the upright boxes round them.")
        for key, count in self.unused.items():
            if doubt := _DOUBTS.get(key.lower()):
                warn(f"{self.source}: {count:,} objects have a value for '{key}', {doubt}.")
        if others := sorted(key for key in self.unused if key.lower() not in _DOUBTS):
            note(f"{self.source} also has {some_of(others, 12)}, which Espalier does not use.")


def warn(problem: str) -> None:
    """Training goes on, and `check` counts it as a problem."""
    note(problem, [problem])


def is_flagged(value: Any) -> bool:
    """A flag such as `difficult` or `iscrowd`, in any of its spellings."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


def are_fractions(corners: np.ndarray) -> bool:
    """Whether most boxes are smaller than a pixel, or end in the image's first pixel."""
    sides = corners[:, 2:] - corners[:, :2]
    is_tiny = (np.abs(sides).max(1) <= 1) | (np.abs(corners).max(1) <= 1.5)
    is_known = corners.any(1)  # fractions of an image that cannot be read give zeros
    return bool((is_tiny & is_known).sum() > is_known.sum() / 2)


def look_like_corners(corners: np.ndarray) -> bool:
    """With x2 and y2 taken for a width and a height, every box is wider than its x1 and taller than its y1."""
    sides = corners[:, 2:] - corners[:, :2]
    return len(corners) >= FEWEST_FOR_A_PATTERN and bool((sides > corners[:, :2]).all())


def check_plausible(records: Records, source: str) -> None:
    """Refuse boxes that were written in other units, or another order, than their format says."""
    table = records.box_table()
    with skippable():
        if are_fractions(table.corners):
            raise UserError(
                f"Most boxes of {source} are no larger than a pixel. They seem to be fractions of the image where "
                "pixels are expected, or to have been divided by the image's size twice."
            )
        frames = _sizes(records)[table.images]
        is_measured = frames.all(1)
        if is_measured.sum() < FEWEST_FOR_A_PATTERN:
            return
        corners, frames = table.corners[is_measured], frames[is_measured]
        shares = corners / np.tile(frames, 2)
        outside = ((shares < -0.02) | (shares > 1.02)).any(1).mean()
        if outside >= 0.1 and look_like_corners(corners):
            raise UserError(
                f"{outside:.0%} of the boxes of {source} reach outside their images. They seem to be the corners "
                "x1, y1, x2, y2, where a position, a width and a height are expected."
            )
        if outside > 0.5:
            raise UserError(
                f"{outside:.0%} of the boxes of {source} reach outside their images. Were the images resized after "
                "they were labelled, or do the numbers follow another format?"
            )
        if shares.max() < 0.25:
            warn(f"All boxes of {source} lie in the top left corner. Are they percentages, or of smaller images?")


def _sizes(records: Records) -> np.ndarray:
    sizes = records.sizes.copy()
    is_wanted = ~sizes.all(1) & (records.boxes.ends > records.boxes.starts)
    for row in np.flatnonzero(is_wanted)[:MEASURED_IMAGES].tolist():
        sizes[row] = image_size(records.path(row)) or 0
    return sizes
