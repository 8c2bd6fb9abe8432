"""Another detector's results, as a rescorer sees them whatever their format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from espalier.records import Candidates, Detections


class ResultFiles(ABC):
    found: Detections  # all detections, in the order of the files
    images: list[str]  # the id of each detection's image

    def candidates(self, images: Sequence[str]) -> tuple[Candidates, np.ndarray]:
        """The detections of the images with these ids, and the index of each in `found`."""
        row_of_key = {image_key(image): row for row, image in enumerate(images)}
        row_of_id = {image: row_of_key.get(image_key(image), -1) for image in set(self.images)}
        rows = np.array([row_of_id[image] for image in self.images])
        selected = np.flatnonzero(rows >= 0)
        detections = Detections(*(column[selected] for column in self.found))
        candidates, order = Candidates.from_unsorted(detections, rows[selected], len(images))
        return candidates, selected[order]

    @abstractmethod
    def destination(self, folder: Path) -> Path:
        """The file or folder that `write` makes."""

    @abstractmethod
    def write(self, folder: Path, scores: np.ndarray, boxes: np.ndarray | None = None) -> None:
        """Write the same files with a new score, and perhaps box, for each of `found`. A score of -inf drops it."""

    @abstractmethod
    def holding(self, images: Sequence[str], found: Detections) -> ResultFiles:
        """Results in the same form, to be written with new scores and boxes.

        Args:
            images: The id of each detection's image.
            found: The detections, in the order of their classes.
        """

    @abstractmethod
    def file_names(self, annotations: Path) -> dict[str, str]:
        """The file name of each image by the key of its id, as a ground truth in the same format has them."""


def image_key(image: str) -> str:
    """The form in which ids are compared. VOC's 000012 is 12 once it has been through JSON or a spreadsheet."""
    if image.isdecimal():
        return image.lstrip("0") or "0"
    return image


def name_keys(file: str | Path) -> set[str]:
    """The keys of the ids that name this image file: with its suffix, and without."""
    return {Path(file).name, image_key(Path(file).stem)}
