"""What a run says in the terminal. Only the first rank speaks, except of errors."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from espalier.errors import UserError


class _Bar(tqdm):
    """With a lock for threads. tqdm's own is for processes, and starts a helper process that a stop signal kills."""


_Bar.set_lock(threading.RLock())


def is_first_rank() -> bool:
    """Known from the launcher's variables, so also before the ranks have met."""
    return launcher_rank() == 0


def launcher_rank() -> int:
    """0 for the first rank alone, and as far as possible another number for each of the others."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # `torchrun` may order the nodes differently from SLURM
        return int(os.environ.get("RANK", 0))
    return max(int(os.environ.get(name, 0)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def say(message: str) -> None:
    if is_first_rank():
        _Bar.write(message)
        sys.stdout.flush()


def say_error(message: str) -> None:
    """From any rank, and clear of any progress bar."""
    _Bar.write(f"error: {message}", sys.stderr)


def progress(items: Iterable[Any] | None, what: str, **options: Any) -> tqdm:
    """A progress bar. It stays away from quick work, and writes seldom to a log file."""
    interval = 0.1 if sys.stderr.isatty() else 20
    return _Bar(
        items,
        what,
        disable=not is_first_rank(),
        delay=max(interval, 0.5),
        mininterval=interval,
        maxinterval=max(interval, 10),
        dynamic_ncols=True,
        leave=False,
        **options,
    )


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """One short message and exit status 2, with no traceback."""
    try:
        yield
    except UserError as error:
        # A loader worker's error arrives with its traceback in front.
        say_error(str(error).rpartition("UserError: ")[2].strip())
        raise SystemExit(2) from error
    except BrokenPipeError as error:  # as in `espalier tree 9k.tree | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise SystemExit(141) from error
