"""Exchanging small values between the ranks, the processes of a distributed run. It also works with only one."""

from datetime import timedelta
from functools import cache

import torch
from torch import distributed

TIMEOUT = timedelta(days=7)  # one rank may work alone for hours. A dead one is noticed at once: its socket closes


def rank_and_count() -> tuple[int, int]:
    """This process's rank, counted from 0, and the number of ranks."""
    if not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def gather[Item](item: Item) -> list[Item]:
    """Every rank's `item`, in the order of the ranks. Every rank must call this, so it also serves as a barrier."""
    if not distributed.is_initialized():
        return [item]
    items = [item] * distributed.get_world_size()  # each is replaced
    distributed.all_gather_object(items, item, _cpu_group(distributed.group.WORLD))
    return items


def max_over_ranks(*numbers: int) -> list[int]:
    """The maximum of each number over the ranks. Every rank must call this. It never waits for a GPU."""
    if not distributed.is_initialized():
        return list(numbers)
    values = torch.tensor(numbers)
    distributed.all_reduce(values, distributed.ReduceOp.MAX, _cpu_group(distributed.group.WORLD))
    return values.tolist()


@cache
def _cpu_group(world: distributed.ProcessGroup | None) -> distributed.ProcessGroup:
    """A second group of all ranks. The gradients' group has a short timeout, and on GPUs it would need their memory.

    `world` only keys the cache, so that a later run in this process gets a new group.
    """
    group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
    assert isinstance(group, distributed.ProcessGroup)  # every rank is a member
    return group
