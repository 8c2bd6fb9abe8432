"""Stopping on a signal, and saving by the clock, at safe points: moments that all ranks agree on.

A signal handler only records the signal. Saving from inside one would catch the weights halfway through a step.

Python lets only the main thread handle signals. A run in another thread leaves them to the program that started it,
and still saves by the clock.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from espalier.distributed import cluster
from espalier.io.console import is_first_rank, say


def _signals(*names: str) -> list[int]:
    """Those that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


REQUEUE_SIGNALS = _signals("SIGUSR1", "SIGUSR2")  # warnings of the time limit: our script's, and submitit's
STOP_SIGNALS = [*_signals("SIGINT", "SIGTERM"), *REQUEUE_SIGNALS]
NO_SIGNAL = 0


@dataclass
class _Watch:
    """What the safe points of the present run go by."""

    folder: Path | None = None
    save_every_seconds: float = math.inf
    saved_at: float = 0.0  # by `time.monotonic`
    signal: int = NO_SIGNAL  # that this rank has received


_watch = _Watch()


@contextmanager
def deferring_time_limit() -> Iterator[None]:
    """For the start of a run, which has nothing to save yet.

    A warning of the time limit is kept for the next safe point. Any other signal acts as usual.
    """
    with _using(_Watch()), _recording(REQUEUE_SIGNALS):
        yield


@contextmanager
def watching(folder: Path, save_every_minutes: float) -> Iterator[None]:
    """Inside, a stop signal waits for the next `safe_point`.

    Args:
        folder: The run folder, for the message that says how to go on.
        save_every_minutes: A safe point also saves if the last save is longer ago than this.
    """
    watch = _Watch(folder, 60 * save_every_minutes, saved_at=time.monotonic(), signal=_watch.signal)
    with _using(watch), _recording(STOP_SIGNALS):
        yield


@contextmanager
def _using(watch: _Watch) -> Iterator[None]:
    global _watch
    _watch = watch
    try:
        yield
    finally:
        _watch = _Watch()


@contextmanager
def _recording(signals: list[int]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_handlers = {number: signal.signal(number, _record) for number in signals}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _record(number: int, frame: FrameType | None) -> None:
    _watch.signal = max(_watch.signal, number)  # SIGTERM outranks the warnings: a cancelled job is not requeued
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C stops at once


def is_requested() -> bool:
    """Whether this rank has been asked to stop. The others learn of it at the next safe point."""
    return _watch.signal != NO_SIGNAL


def note_save() -> None:
    """Restart the clock, because everything has just been saved."""
    _watch.saved_at = time.monotonic()


def safe_point(save: Callable[[], object] | None = None) -> None:
    """Save if it is time to. If any rank has had a signal, save and exit. Every rank must call this.

    Args:
        save: Stores the progress so far. Leave it out if there is nothing new to store.
    """
    from espalier.distributed.ranks import (
        max_over_ranks,  # it imports PyTorch, and the handlers must be in place sooner
    )

    is_due_here = time.monotonic() - _watch.saved_at > _watch.save_every_seconds
    number, is_due = max_over_ranks(_watch.signal, is_due_here)
    must_stop = number != NO_SIGNAL
    if save and (must_stop or is_due):
        save()
        note_save()
    if not must_stop:
        return
    say(f"Stopped by {signal.Signals(number).name}. To go on, run the same command with run.dir={_watch.folder}")
    if number in REQUEUE_SIGNALS and is_first_rank():
        cluster.requeue()
    max_over_ranks(0)  # wait for all ranks: a launcher kills the others as soon as one exits
    raise _exit_for(number)


def early_safe_point() -> None:
    """A safe point for long work before the ranks are connected, whose progress is in the cache.

    Only the first rank stops here, and only on a warning of the time limit. Requeueing ends the other ranks.
    """
    if _watch.signal in REQUEUE_SIGNALS and is_first_rank():
        say(f"Stopped by {signal.Signals(_watch.signal).name}. To go on, run the same command again.")
        cluster.requeue()
        raise _exit_for(_watch.signal)


def _exit_for(number: int) -> SystemExit:
    """With the status that a shell reports for a process which this signal has killed."""
    return SystemExit(128 + number)
