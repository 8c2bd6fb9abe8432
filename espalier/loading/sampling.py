"""Which images each step sees, and at what size. All of it follows from the seed and the step."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

STEPS_A_SIZE = 10  # the input size is drawn anew after this many steps
FINAL_STEPS_AT_LARGEST = 200  # or 2% of a shorter run
_ORDER, _SIZE, _AUGMENTATION = range(3)  # part of each seed, to keep the random streams apart


class Draw(NamedTuple):
    """One training image."""

    has_boxes: bool  # False for a label-only image
    row: int  # in the records of its kind
    seed: tuple[int, ...]  # for its augmentation


class BatchPlan(NamedTuple):
    """All that a loader worker needs to make one batch."""

    size: int  # the side of the input
    draws: list[Draw]


class MixedStream:
    """An endless sequence of images with boxes and label-only images, evenly interleaved.

    Each kind is shuffled anew whenever it runs out, so the images of the smaller set come more often. The ratio holds
    along the sequence, and need not hold within each batch.

    Args:
        box_count: The number of images with boxes. A set of only one kind of image gives its length here.
        label_count: The number of label-only images.
        labels_per_box: How many label-only images come for each image with boxes.
        seed: The run's seed.
    """

    def __init__(self, box_count: int, label_count: int, labels_per_box: float, seed: int) -> None:
        self.box_count = box_count
        self.label_count = label_count
        self.seed = seed
        ratio = Fraction(labels_per_box if label_count else 0).limit_denominator(1000)
        self.box_share = 1 / (1 + ratio)

    @property
    def epoch_length(self) -> int:
        """The number of draws that it takes to see every image."""
        if self.box_share == 1:
            return self.box_count
        return math.ceil(max(self.box_count / self.box_share, self.label_count / (1 - self.box_share)))

    def __getitem__(self, position: int) -> Draw:
        boxes_before = self._box_draws_before(position)
        has_boxes = self._box_draws_before(position + 1) > boxes_before
        if has_boxes:
            count, earlier_draws = self.box_count, boxes_before
        else:
            count, earlier_draws = self.label_count, position - boxes_before
        lap, index = divmod(earlier_draws, count)
        order = _permutation(count, (self.seed, _ORDER, has_boxes, lap))
        return Draw(has_boxes, int(order[index]), (self.seed, _AUGMENTATION, position))

    def _box_draws_before(self, position: int) -> int:
        return position * self.box_share.numerator // self.box_share.denominator


@lru_cache(maxsize=4)
def _permutation(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


class RunSampler:
    """One rank's batches, from `first_step` to the end of the run.

    Args:
        stream: The images, in order.
        sizes: The input sizes to draw from.
        batch_size: The images of one optimiser step. They are cut into `ranks * passes` batches.
        steps: The length of the whole run.
        first_step: Where a resumed run goes on.
        passes: How many batches a rank accumulates gradients over.
        rank: This process.
        ranks: The number of processes.
    """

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
        self.stream = stream
        self.sizes = sizes
        self.batch_size = batch_size
        self.steps = steps
        self.first_step = first_step
        length = batch_size // (ranks * passes)
        batches_of_rank = range(rank * passes, (rank + 1) * passes)
        self.offsets_of_batches = [range(batch * length, (batch + 1) * length) for batch in batches_of_rank]

    def __len__(self) -> int:
        """Of the whole run, because on resume Lightning counts the earlier batches as done."""
        return self.steps * len(self.offsets_of_batches)

    def __iter__(self) -> Iterator[BatchPlan]:
        for step in range(self.first_step, self.steps):
            size = self.size_at(step)
            start = step * self.batch_size
            for offsets in self.offsets_of_batches:
                yield BatchPlan(size, [self.stream[start + offset] for offset in offsets])

    def size_at(self, step: int) -> int:
        final_steps = min(FINAL_STEPS_AT_LARGEST, self.steps // 50)
        if step >= self.steps - final_steps:
            return max(self.sizes)
        rng = np.random.default_rng((self.stream.seed, _SIZE, step // STEPS_A_SIZE))
        return int(rng.choice(self.sizes))
