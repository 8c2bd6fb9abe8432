"""Long work after gradient training: shared between the ranks, and resumed where it stopped."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espalier.distributed import stopping
from espalier.distributed.ranks import gather, rank_and_count
from espalier.io.console import progress
from espalier.io.tensor_files import read_content, write_checkpoint

ROUND_SECONDS = 10  # between two meetings of the ranks
ITEMS_A_THREAD = 16  # between two looks at the clock


class Journal:
    """How far the running stage has got: arrays, tensors and plain data, under the name of each of its parts."""

    running: Journal | None = None

    def __init__(self, path: Path | None = None, data: str = "") -> None:
        """Parts count images by their places, so those saved for other `data` are dropped."""
        self.path, self.parts = path, dict[str, Any](data=data)
        if path and path.exists() and (saved := read_content(path))["data"] == data:
            self.parts = _converted(saved)

    def part[Item](self, name: str, start: Item) -> Item:
        """As it was last saved, or else `start`. Change it in place."""
        return self.parts.setdefault(name, start)

    def safe_point(self) -> None:
        stopping.safe_point(self._save if self.path else None)

    def _save(self) -> None:
        if self.path and rank_and_count()[0] == 0:
            write_checkpoint(self.path, _converted(self.parts))


def _converted(value: Any) -> Any:
    """NumPy's arrays to marked tensors, which load safely, and back."""
    if isinstance(value, np.ndarray):
        return {"numpy": torch.from_numpy(value.copy())}
    if isinstance(value, dict):
        return (
            value["numpy"].numpy()
            if value.keys() == {"numpy"}
            else {key: _converted(one) for key, one in value.items()}
        )
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_converted, value))
    return value.item() if isinstance(value, np.generic) else value


def journal() -> Journal:
    """Outside a stage, one that keeps nothing."""
    return Journal.running or Journal()


@contextmanager
def journalled(path: Path, data: str) -> Iterator[None]:
    Journal.running = Journal(path, data)
    try:
        yield
    finally:
        Journal.running = None


def shared_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], what: str = "", threads: int = 1
) -> list[Result]:
    """`map`, with the items dealt out to the ranks. Every rank gets all results.

    With a title, `what`, it shows progress, stops on a signal, and in a stage resumes. Named tuples then come back
    as plain ones.
    """
    rank, ranks = rank_and_count()
    notes = journal()
    done: dict[int, Any] = notes.part(f"{what}: {len(items)}", {}) if what else {}
    length = 1 if threads == 1 else threads * ITEMS_A_THREAD
    with ThreadPoolExecutor(threads) as pool, progress(None, what, total=len(items), initial=len(done)) as bar:
        while left := [index for index in range(len(items)) if index not in done]:
            own, share, deadline = left[rank::ranks], dict[int, Any](), time.monotonic() + ROUND_SECONDS
            for part in (own[start : start + length] for start in range(0, len(own), length)):
                results: Iterable[Any] = (pool.map if threads > 1 else map)(work, [items[index] for index in part])
                share |= dict(zip(part, results, strict=True))
                bar.update(min(len(part) * ranks, len(items) - bar.n) * bool(what))
                if what and (stopping.is_asked() or time.monotonic() > deadline):
                    break
            for theirs in gather(share):
                done |= theirs
            if what:
                notes.safe_point()
    return [done[index] for index in range(len(items))]
