"""Stopping on a signal, and saving by the clock, at moments that all ranks agree on.

A handler only takes note. Saving from inside one would catch the weights halfway through a step.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from espalier.distributed import cluster
from espalier.io.console import is_first_rank, say


def _signals(*names: str) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


REQUEUE_SIGNALS = _signals("SIGUSR1", "SIGUSR2")  # warnings of the time limit: our script's, and submitit's
STOP_SIGNALS = [*_signals("SIGINT", "SIGTERM"), *REQUEUE_SIGNALS]


@dataclass
class _Watch:
    folder: Path | None = None
    every_seconds: float = math.inf
    saved_at: float = 0.0
    signal: int = 0


_watch = _Watch()


@contextmanager
def noting_warnings() -> Iterator[None]:
    """For the start of a run, which has nothing to save. A warning of the time limit waits for a safe point."""
    with _noting(REQUEUE_SIGNALS, _Watch()):
        yield


@contextmanager
def watching(folder: Path, save_every_minutes: float) -> Iterator[None]:
    with _noting(STOP_SIGNALS, _Watch(folder, 60 * save_every_minutes, time.monotonic(), _watch.signal)):
        yield


@contextmanager
def _noting(numbers: list[int], watch: _Watch) -> Iterator[None]:
    global _watch
    _watch = watch
    before = {number: signal.signal(number, _note) for number in numbers}
    try:
        yield
    finally:
        _watch = _Watch()
        for number, handler in before.items():
            signal.signal(number, handler)


def _note(number: int, frame: object) -> None:
    _watch.signal = max(_watch.signal, number)  # SIGTERM outranks the warnings: a cancelled job is not requeued
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C stops at once


def is_asked() -> bool:
    """Of this rank."""
    return bool(_watch.signal)


def note_save() -> None:
    _watch.saved_at = time.monotonic()


def safe_point(save: Callable[[], object] | None = None) -> None:
    """Every rank must come here. If any has had a signal, all save and exit with 128 plus its number."""
    from espalier.distributed.ranks import largest

    number, is_due = largest(_watch.signal, time.monotonic() - _watch.saved_at > _watch.every_seconds)
    if save and (number or is_due):
        save()
        note_save()
    if not number:
        return
    say(f"Stopped by {signal.Signals(number).name}. To go on, run the same command with run.dir={_watch.folder}")
    if number in REQUEUE_SIGNALS and is_first_rank():
        cluster.requeue()
    largest(0)  # a launcher kills the other ranks as soon as one exits
    raise SystemExit(128 + number)


def early_safe_point() -> None:
    """For long work before the ranks have met, whose progress is in the cache. Requeueing ends the other ranks."""
    if _watch.signal in REQUEUE_SIGNALS and is_first_rank():
        say(f"Stopped by {signal.Signals(_watch.signal).name}. To go on, run the same command again.")
        cluster.requeue()
        raise SystemExit(128 + _watch.signal)
