"""Another detector's results, as a rescorer sees them whatever their format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from espalier.records import Candidates, Detections


class ResultFiles:
    images: list[str]  # the id of each detection's image
    found: Detections  # in the order of the files

    def candidates(self, images: Sequence[str]) -> tuple[Candidates, np.ndarray]:
        """The detections of these images, and the place of each in the files."""
        index = {image_key(image): row for row, image in enumerate(images)}
        row_of = {image: index.get(image_key(image), -1) for image in set(self.images)}
        rows = np.array([row_of[image] for image in self.images])
        wanted = np.flatnonzero(rows >= 0)
        found = Detections(*(column[wanted] for column in self.found))
        candidates, order = Candidates.sorting(found, rows[wanted], len(images))
        return candidates, wanted[order]

    def destination(self, folder: Path) -> Path:
        """The file or folder that `write` makes."""
        raise NotImplementedError

    def write(self, folder: Path, scores: np.ndarray) -> None:
        """The same files with new scores, less the detections that score -inf."""
        raise NotImplementedError


def image_key(image: str) -> str:
    """VOC's 000012 is 12 once it has been through JSON or a spreadsheet."""
    return image.lstrip("0") or "0" if image.isdecimal() else image
