"""Which images each step sees, and at what size. All of it follows from the seed and the step."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

STEPS_A_SIZE = 10
FINAL_STEPS_AT_LARGEST = 200  # or 2% of a shorter run
_ORDER, _SIZE, _AUGMENTATION = range(3)  # keep the random streams apart


class Draw(NamedTuple):
    has_boxes: bool
    row: int
    seed: tuple[int, ...]  # for its augmentation


class BatchPlan(NamedTuple):
    size: int
    draws: list[Draw]


class MixedStream:
    """An endless run of box images and label-only images, evenly interleaved.

    Each side is shuffled anew whenever it runs out, so the short side is oversampled. The mix is kept along the
    stream, not within a batch, so fractions carry over from step to step.
    """

    def __init__(self, box_count: int, label_count: int, labels_per_box: float, seed: int) -> None:
        self.counts = {True: box_count, False: label_count}
        self.box_share = 1 / (1 + Fraction(labels_per_box if label_count else 0).limit_denominator(1000))
        self.seed = seed

    @property
    def epoch_length(self) -> int:
        """The draws that it takes to see every image."""
        for_labels = self.counts[False] / (1 - self.box_share) if self.box_share < 1 else 0
        return math.ceil(max(self.counts[True] / self.box_share, for_labels))

    def __getitem__(self, position: int) -> Draw:
        share = self.box_share
        boxes_before = position * share.numerator // share.denominator
        has_boxes = (position + 1) * share.numerator // share.denominator > boxes_before
        lap, index = divmod(boxes_before if has_boxes else position - boxes_before, self.counts[has_boxes])
        row = _shuffled(self.counts[has_boxes], (self.seed, _ORDER, has_boxes, lap))[index]
        return Draw(has_boxes, int(row), (self.seed, _AUGMENTATION, position))


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


class RunSampler:
    """One rank's batches, from `first_step` to the end of the run. A step is cut into `ranks * passes` batches."""

    def __init__(
        self,
        stream: MixedStream,
        sizes: Sequence[int],
        batch_size: int,
        steps: int,
        first_step: int = 0,
        passes: int = 1,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.stream, self.sizes, self.batch_size = stream, sizes, batch_size
        self.steps, self.first_step = steps, first_step
        length = batch_size // (ranks * passes)
        self.slices = [range(part * length, (part + 1) * length) for part in range(rank * passes, (rank + 1) * passes)]

    def __len__(self) -> int:
        """Of the whole run: on resume Lightning counts the earlier batches as done."""
        return self.steps * len(self.slices)

    def __iter__(self) -> Iterator[BatchPlan]:
        for step in range(self.first_step, self.steps):
            size = self.size_at(step)
            for places in self.slices:
                yield BatchPlan(size, [self.stream[step * self.batch_size + place] for place in places])

    def size_at(self, step: int) -> int:
        if step >= self.steps - min(FINAL_STEPS_AT_LARGEST, self.steps // 50):
            return max(self.sizes)
        return int(np.random.default_rng((self.stream.seed, _SIZE, step // STEPS_A_SIZE)).choice(self.sizes))
