"""Work that the ranks share out."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from torch import distributed

from espalier.console import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def gather(share: Item) -> list[Item]:
    """Every rank's `share`, on every rank."""
    if not distributed.is_initialized():
        return [share]
    shares: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(shares, share)
    return shares


def shared_map(work: Callable[[Item], Result], items: Sequence[Item], what: str = "", threads: int = 1) -> list[Result]:
    """`map`, with the items dealt out to the ranks. Every rank gets all results. `what` titles a progress bar."""
    rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    own, pool = items[rank::ranks], ThreadPoolExecutor(threads)
    try:
        results: Iterable[Result] = pool.map(work, own) if threads > 1 else map(work, own)
        shares = gather(list(progress(results, what, total=len(own)) if what else results))
    finally:
        pool.shutdown(cancel_futures=True)
    return [shares[index % ranks][index // ranks] for index in range(len(items))]
