"""How a user's mistake is told apart from a fault of ours."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

from espalier.console import say_error


class UserError(Exception):
    """A mistake that the user can mend. The message names the file or key, and the cure."""


class NoDataError(UserError):
    """A folder holds no data set of the kind that was looked for."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Inside, a mistake in a `skippable` part is noted and the work goes on, so that all of them come to light."""
    token = _collected.set(found := list[str]())
    try:
        yield found
    except UserError:
        for message in found:  # they may be the cause of this one
            say_error(message)
        raise
    finally:
        _collected.reset(token)


def is_collecting() -> bool:
    return _collected.get() is not None


@contextmanager
def skippable() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if (found := _collected.get()) is None:
            raise
        found.append(str(error))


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


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    matches = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def some_of(items: Iterable[str], most: int = 5) -> str:
    """A list that stays short enough for a message."""
    listed = list(items)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
