"""What comes to light while data is read: notes, problems, and rows that cannot be used.

Like logging, this is ambient, so that a user's reader needs no extra argument for `espalier check` to list its notes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from espalier.errors import UserError
from espalier.io.console import say

MOST_ODD_SHARE = 0.01  # of the rows of an input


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
