"""The input size and the training window that suit the objects of a set, for the settings that say `auto`."""

import numpy as np

from espalier.loading.data_problems import image_sizes
from espalier.records import Records
from espalier.vision.transforms import SIZE_STEP, frame_sides

SMALL_OBJECT_PIXELS = 28  # the side that the small objects should have on the input: two cells of DINOv2
SMALL_SHARE = 0.1  # of the objects count as small
LARGE_SHARE = 0.05  # of the objects may be too large for a window
SMALLEST_AUTO_SIZE = 352
LARGEST_AUTO_SIZE = 640
SMALLEST_WINDOW = 256  # pixels. In a smaller one, too many objects are cut off
MEASURED_IMAGES = 5000


class ObjectSizes:
    """The sides of the objects, as shares of the side of a square that has their image's area.

    Every class counts equally, as it does in mAP.
    """

    def __init__(self, records: Records) -> None:
        spacing = len(records) // MEASURED_IMAGES + 1
        records = records.take(range(0, len(records), spacing))
        table = records.box_table()
        frames = frame_sides(image_sizes(records), "area")[table.images]
        sides = (table.corners[:, 2:] - table.corners[:, :2]) / frames.clip(1)
        is_object = ~table.ignore & (sides.min(1) > 0) & (frames.min(1) > 0)
        classes = table.classes[is_object]
        self._sides = sides[is_object]
        self._weights = 1 / np.bincount(classes)[classes]

    def input_size(self) -> int:
        """One at which the small objects are large enough to be found."""
        small_side = self._quantile(np.sqrt(self._sides.prod(1)), SMALL_SHARE)
        size = round(SMALL_OBJECT_PIXELS / small_side / SIZE_STEP) * SIZE_STEP
        return min(max(size, SMALLEST_AUTO_SIZE), LARGEST_AUTO_SIZE)

    def window(self, input_size: int) -> float:
        """One that holds nearly every object whole, as a share of `input_size`."""
        large_side = self._quantile(self._sides.max(1), 1 - LARGE_SHARE)
        return large_enough_window(large_side, input_size)

    def _quantile(self, values: np.ndarray, share: float) -> float:
        if not len(values):
            return 1
        return float(np.quantile(values, share, weights=self._weights, method="inverted_cdf"))


def large_enough_window(share: float, input_size: int) -> float:
    return min(max(share, SMALLEST_WINDOW / input_size), 1)
