"""The ordered pairs of classes that the structured model has weights for.

Most pairs of a large vocabulary never share an image. They would keep a weight of 0, so they get none.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from espalier.records import Candidates
from rcnn_context.relations import compiled

ABSENT = -1


class ClassPairs(NamedTuple):
    """A pair's key is first * class_count + second. Its index is its place among the keys."""

    class_count: int
    keys: np.ndarray  # (pairs,) ascending
    starts: np.ndarray  # (class_count + 1,) where the keys of each first class begin

    @classmethod
    def of(cls, keys: np.ndarray, class_count: int) -> ClassPairs:
        return cls(class_count, keys, np.searchsorted(keys, np.arange(class_count + 1) * class_count))

    @classmethod
    def occurring(cls, found: Candidates, class_count: int) -> ClassPairs:
        """Those whose two classes have candidates in one image."""
        shape = len(found.starts) - 1, class_count
        is_present = sparse.csr_array((np.ones(len(found.classes), bool), (found.images, found.classes)), shape)
        first, second = (is_present.T @ is_present).nonzero()
        return cls.of(np.sort(first.astype(np.int64) * class_count + second), class_count)

    def classes_of(self, index: int) -> tuple[int, int]:
        return divmod(int(self.keys[index]), self.class_count)


@compiled
def pair_index(pairs: ClassPairs, first: int, second: int) -> int:
    """The index of a pair, or ABSENT. A binary search, which is one look where `first` meets every class."""
    start, end = pairs.starts[first], pairs.starts[first + 1]
    key = first * pairs.class_count + second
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
