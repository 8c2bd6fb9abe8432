"""Stages: long work after gradient training, which the ranks share and which resumes where it stopped."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from espalier.distributed import stopping
from espalier.distributed.ranks import gather, rank_and_count
from espalier.io.console import progress

ROUND_SECONDS = 10  # between two meetings of the ranks
ITEMS_PER_THREAD = 16  # between two looks at the clock


class StageState:
    """How far the running stage has got.

    Args:
        parts: Arrays, tensors and plain data, under a key for each part of the stage.
        save: Stores `parts`. Outside a stage there is none.
    """

    def __init__(self, parts: dict[str, Any], save: Callable[[], None] | None = None) -> None:
        self.parts = parts
        self.save = save
        self._uses: Counter[str] = Counter()

    def part[Part](self, key: str, start: Part) -> Part:
        """A part as it was last saved, or else `start`. Change it in place.

        Each call gets a part of its own. Those with the same key are told apart by their order.
        """
        self._uses[key] += 1
        if self._uses[key] > 1:
            key = f"{key} #{self._uses[key]}"
        return self.parts.setdefault(key, start)

    def safe_point(self) -> None:
        """Save if it is time to, and stop if a signal has come. Every rank must call this."""
        stopping.safe_point(self.save)


_running: list[StageState] = []  # at most one


def stage_state() -> StageState:
    """The running stage's state. Outside a stage, one that keeps nothing."""
    return _running[-1] if _running else StageState({})


@contextmanager
def running_stage(state: StageState) -> Iterator[None]:
    _running.append(state)
    try:
        yield
    finally:
        _running.pop()


def shared_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], title: str = "", threads: int = 1, key: str = ""
) -> list[Result]:
    """Like `map`, with the items dealt out to the ranks. Every rank must call it, and gets all results.

    Args:
        work: Gives arrays, tensors and plain data. After a resume, named tuples come back as plain ones.
        items: The same on every rank.
        title: Of a progress bar. With a title, the work also stops on a signal and, in a stage, resumes.
        threads: How many items each rank works on at once.
        key: Under which a stage saves the results so far. By default it is the title.
    """
    rank, ranks = rank_and_count()
    state = stage_state()
    done: dict[int, Result] = state.part(f"{key or title}: {len(items)}", {}) if title else {}
    chunk_length = 1 if threads == 1 else threads * ITEMS_PER_THREAD

    with ThreadPoolExecutor(threads) as pool, progress(None, title, total=len(items), initial=len(done)) as bar:
        apply: Callable[..., Iterator[Result]] = pool.map if threads > 1 else map
        while left := [index for index in range(len(items)) if index not in done]:
            own_results: dict[int, Result] = {}
            deadline = time.monotonic() + ROUND_SECONDS
            for chunk in itertools.batched(left[rank::ranks], chunk_length, strict=False):
                results = apply(work, [items[index] for index in chunk])
                own_results.update(zip(chunk, results, strict=True))
                if title:
                    bar.update(min(len(chunk) * ranks, len(items) - bar.n))
                    if stopping.is_requested() or time.monotonic() > deadline:
                        break
            for results_of_a_rank in gather(own_results):
                done.update(results_of_a_rank)
            if title:
                state.safe_point()
    return [done[index] for index in range(len(items))]
