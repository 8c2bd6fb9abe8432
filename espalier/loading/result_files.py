"""Another detector's results, as a rescorer sees them whatever their format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from espalier.records import Candidates, Detections


class ResultFiles:
    pictures: list[str]  # the id of each detection's picture
    found: Detections  # in the order of the files

    def candidates(self, pictures: Sequence[str]) -> tuple[Candidates, np.ndarray]:
        """The detections of these pictures, and the place of each in the files."""
        index = {picture_key(picture): row for row, picture in enumerate(pictures)}
        row_of = {picture: index.get(picture_key(picture), -1) for picture in set(self.pictures)}
        rows = np.array([row_of[picture] for picture in self.pictures])
        wanted = np.flatnonzero(rows >= 0)
        found = Detections(*(column[wanted] for column in self.found))
        candidates, order = Candidates.sorting(found, rows[wanted], len(pictures))
        return candidates, wanted[order]

    def destination(self, folder: Path) -> Path:
        """The file or folder that `write` makes."""
        raise NotImplementedError

    def write(self, folder: Path, scores: np.ndarray) -> None:
        """The same files with new scores, less the detections that score -inf."""
        raise NotImplementedError


def picture_key(picture: str) -> str:
    """VOC's 000012 is 12 once it has been through JSON or a spreadsheet."""
    return picture.lstrip("0") or "0" if picture.isdecimal() else picture
