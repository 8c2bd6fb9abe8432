"""What a run prints in the terminal. Any rank may print an error, but only the first prints anything else."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from espalier.errors import UserError

MISTAKE_STATUS = 2
BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE, as a shell reports it


class _Bar(tqdm):
    """tqdm with a lock for threads. Its own lock starts a helper process, which a stop signal would kill."""


_Bar.set_lock(threading.RLock())


def is_first_rank() -> bool:
    """It reads the launcher's environment variables, so it works before the process group exists."""
    return launcher_rank() == 0


def launcher_rank() -> int:
    """0 for the first rank only. The others get different numbers, as far as the launcher tells them apart."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # `torchrun` may order the nodes differently from SLURM
        return int(os.environ.get("RANK", 0))
    return max(int(os.environ.get(name, 0)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def say(message: str) -> None:
    """Print a line above any progress bar, on the first rank only."""
    if is_first_rank():
        _Bar.write(message)
        sys.stdout.flush()


def say_error(message: str) -> None:
    """Print an error above any progress bar, on any rank."""
    _Bar.write(f"error: {message}", sys.stderr)


def progress(
    items: Iterable[object] | None, title: str, *, total: float | None = None, initial: int = 0, unit: str = "it"
) -> tqdm:
    """A progress bar. It does not appear for quick work, and it writes seldom to a log file.

    Args:
        items: What the bar iterates over. With None, call the bar's `update` as the work goes on.
        title: The text in front of the bar.
        total: The number of items, if `items` has no length.
        initial: How many are done already.
        unit: What an item is called.
    """
    interval = 0.1 if sys.stderr.isatty() else 20  # seconds between two updates
    return _Bar(
        items,
        title,
        total=total,
        initial=initial,
        unit=unit,
        disable=not is_first_rank(),
        delay=max(interval, 0.5),
        mininterval=interval,
        maxinterval=max(interval, 10),
        dynamic_ncols=True,
        leave=False,
    )


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """Turn a `UserError` into one short message and exit status 2, with no traceback."""
    try:
        yield
    except UserError as error:
        # A loader worker's error arrives with its traceback in front.
        message = str(error).rpartition("UserError: ")[2]
        say_error(message.strip())
        raise SystemExit(MISTAKE_STATUS) from error
    except BrokenPipeError as error:  # as in `espalier tree 9k.tree | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush of the output would fail too
        raise SystemExit(BROKEN_PIPE_STATUS) from error
