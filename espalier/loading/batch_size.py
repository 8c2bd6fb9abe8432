"""How many images make one optimiser step, on any number of devices."""

import math
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from espalier.settings.validation import Settings

SHARING_DEVICES = 4  # so many share a recipe's batch. With more, it grows in proportion
MOST_GROWTH = 8  # a larger batch would need a recipe of its own
MIN_STEPS_AN_EPOCH = 128  # a batch does not grow so far that an epoch has fewer


class LoaderSettings(Settings):
    """The keys that every datamodule with training batches has."""

    batch_size: PositiveInt | Literal["auto"]
    base_batch_size: PositiveInt
    workers: NonNegativeInt | Literal["auto"]


def grown_batch_size(base: int, ranks: int, epoch_length: int) -> int:
    """What `data.batch_size=auto` stands for. Every rank gets the same number of images, and at least one."""
    in_proportion = base * min(MOST_GROWTH, ranks / SHARING_DEVICES)
    wanted = max(base, min(in_proportion, epoch_length // MIN_STEPS_AN_EPOCH))
    return math.ceil(wanted / ranks) * ranks
