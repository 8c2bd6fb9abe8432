"""The ground truth of one image, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Record
from espalier.vision.boxes import iou_matrix


class Objects(NamedTuple):
    boxes: np.ndarray  # (N, 4) in pixels
    classes: np.ndarray  # (N,)
    is_ignored: np.ndarray  # (N,) crowds and difficult objects, which are not trained on

    @classmethod
    def from_record(cls, record: Record, classes: Sequence[str]) -> Objects:
        """Boxes of other classes, and boxes without an area, are left out."""
        usable = [box for box in record.boxes if box.label in classes and box.x2 > box.x1 and box.y2 > box.y1]
        return cls(
            boxes=np.array([(box.x1, box.y1, box.x2, box.y2) for box in usable]).reshape(-1, 4),
            classes=np.array([classes.index(box.label) for box in usable], int),
            is_ignored=np.array([box.ignore for box in usable], bool),
        )

    def assign(self, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the regions (R, 4), the index of the object that it overlaps most, and their IoU.

        In an image without objects, all indices and IoUs are 0.
        """
        ious = iou_matrix(regions, self.boxes)
        ious = np.pad(ious, ((0, 0), (0, 1)))  # so that there is always a column
        return ious.argmax(1), ious.max(1)
