"""How many images make one optimiser step, on any number of devices."""

import math
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from espalier.settings.validation import Settings

DEVICES_PER_BASE_BATCH = 4  # up to this many devices share a recipe's batch. With more, it grows in proportion
MAX_GROWTH = 8  # a larger batch would need a recipe of its own
MIN_STEPS_PER_EPOCH = 128  # a batch does not grow so far that an epoch has fewer steps


class LoaderSettings(Settings):
    """The keys that every datamodule with training batches has."""

    batch_size: PositiveInt | Literal["auto"]
    base_batch_size: PositiveInt
    workers: NonNegativeInt | Literal["auto"]


def grown_batch_size(base: int, ranks: int, epoch_length: int) -> int:
    """What `data.batch_size=auto` stands for. Every rank gets the same number of images, and at least one.

    Args:
        base: The batch size that the recipe is stated for.
        ranks: The number of processes that share a batch.
        epoch_length: The number of images in an epoch.
    """
    growth = min(MAX_GROWTH, ranks / DEVICES_PER_BASE_BATCH)
    largest_useful = epoch_length // MIN_STEPS_PER_EPOCH
    batch_size = max(base, min(base * growth, largest_useful))
    return math.ceil(batch_size / ranks) * ranks
