"""Talk between the ranks."""

from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import distributed

PATIENCE = timedelta(days=7)  # one rank may work alone for hours. A dead one is noticed at once: its socket closes


def rank_and_count() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


@cache
def cpu_group(world: object) -> Any:
    """Beside the group of the gradients, which has a short timeout, and on GPUs would need their memory."""
    return distributed.new_group(backend="gloo", timeout=PATIENCE)


def gather[Item](share: Item) -> list[Item]:
    """Every rank's `share`, on every rank."""
    if not distributed.is_initialized():
        return [share]
    shares: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(shares, share, cpu_group(distributed.group.WORLD))
    return shares


def largest(*numbers: int) -> list[int]:
    """Of each, over the ranks. It never waits for a GPU."""
    if not distributed.is_initialized():
        return list(numbers)
    values = torch.tensor(numbers)
    distributed.all_reduce(values, distributed.ReduceOp.MAX, cpu_group(distributed.group.WORLD))
    return values.tolist()
