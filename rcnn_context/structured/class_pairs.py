"""The ordered pairs of classes that the structured model has weights for.

Most pairs of a large vocabulary never share an image. They would keep a weight of 0, so they get none.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from espalier.records import Candidates
from rcnn_context.compilation import compiled

ABSENT = -1  # in place of a pair's index


class ClassPairs(NamedTuple):
    """A pair's key is `first * class_count + second`. Its index is its position among the keys."""

    class_count: int
    keys: np.ndarray  # (pairs,) ascending
    starts: np.ndarray  # (class_count + 1,) where the keys of each first class begin

    @classmethod
    def from_keys(cls, keys: np.ndarray, class_count: int) -> ClassPairs:
        lowest_keys = np.arange(class_count + 1) * class_count
        return cls(class_count, keys, np.searchsorted(keys, lowest_keys))

    @classmethod
    def occurring(cls, candidates: Candidates, class_count: int) -> ClassPairs:
        """The pairs whose two classes have candidates in one image."""
        image_count = len(candidates.starts) - 1
        ones = np.ones(len(candidates.classes), bool)
        image_has_class = sparse.csr_array((ones, (candidates.images, candidates.classes)), (image_count, class_count))
        first, second = (image_has_class.T @ image_has_class).nonzero()
        keys = first.astype(np.int64) * class_count + second
        return cls.from_keys(np.sort(keys), class_count)

    def classes_of(self, index: int) -> tuple[int, int]:
        return divmod(int(self.keys[index]), self.class_count)


@compiled
def pair_index(pairs: ClassPairs, first: int, second: int) -> int:
    """The index of a pair, or ABSENT. It is a binary search, with one step if `first` is paired with every class."""
    key = first * pairs.class_count + second
    start = pairs.starts[first]
    end = pairs.starts[first + 1]
    # At most `second` of this class's keys are smaller, and at most `class_count - second - 1` are larger.
    low = max(start, end - (pairs.class_count - second))
    high = min(end, start + second + 1)
    if low >= high:
        return ABSENT
    length = high - low
    while length > 1:
        half = length // 2
        low += half if pairs.keys[low + half] <= key else 0  # compiles to no branch, so none is mispredicted
        length -= half
    return low if pairs.keys[low] == key else ABSENT
