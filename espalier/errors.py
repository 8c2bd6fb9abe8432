"""How a user's mistake is told apart from a fault of ours."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from difflib import get_close_matches

from espalier.console import say, say_error

MOST_ODD_SHARE = 0.01  # of the rows of an input


class UserError(Exception):
    """A mistake that the user can mend. The message names the file or key, and the cure."""


class NoDataError(UserError):
    """A folder holds no data set of the kind that was looked for."""


@dataclass
class Findings:
    """What came to light while data was read."""

    notes: list[str] = field(default_factory=list)  # what was said
    problems: list[str] = field(default_factory=list)  # each thing that the user should mend
    refusals: list[str] = field(default_factory=list)  # why training would stop


_collected: ContextVar[Findings | None] = ContextVar("collected", default=None)
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)


@contextmanager
def collecting() -> Iterator[Findings]:
    """Inside, a mistake in a `skippable` part is kept and the work goes on, so that all of them come to light."""
    found = Findings()
    token = _collected.set(found)
    try:
        yield found
    except UserError as error:
        if found.refusals:  # what was skipped for them is the likely cause of this one
            raise UserError("\n".join(found.refusals)) from error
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
        found.refusals.append(str(error))


def note(message: str, problems: Iterable[str] = ()) -> None:
    """Say how an input was read. `problems` are what the user should mend in it; `check` lists each of them."""
    say(message)
    if (recorded := _recorded.get()) is not None:
        recorded.append(message)
    if (found := _collected.get()) is not None:
        found.notes.append(message)
        found.problems.extend(problems)


@contextmanager
def recording_notes() -> Iterator[list[str]]:
    """For a cache, which must repeat what was said when its entry was made."""
    notes: list[str] = []
    token = _recorded.set(notes)
    try:
        yield notes
    finally:
        _recorded.reset(token)


class OddRows:
    """The rows of an input that cannot be used. A few are left out and counted; many mean that it is misread.

    odd = OddRows(f"lines of {path}")
    for number, line in lines:
        with odd.skipping():
            ...  # raises a UserError that names the line and the cause
    odd.settle(len(lines))
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self.causes: list[str] = []

    def add(self, cause: str) -> None:
        """`cause` is a sentence that names the row."""
        self.causes.append(cause)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.add(str(error))

    def settle(self, total: int) -> None:
        """Say how many of `total` rows were left out, or refuse the input."""
        if not self.causes:
            return
        count = f"{len(self.causes):,} of {total:,} {self.what}"
        if len(self.causes) <= MOST_ODD_SHARE * total:
            note(f"Left out {count}. The first: {self.causes[0]}", self.causes)
            return
        with skippable():
            raise UserError(f"Cannot use {count}. The first: {self.causes[0]}")
        if (found := _collected.get()) is not None:
            found.problems.extend(self.causes[1:])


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
