"""What a reader finds out about its input: notes, problems, and rows that cannot be used.

Like logging, this works through the context, not through arguments. So `espalier check` can list the notes of a user's
own reader too.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from espalier.errors import UserError
from espalier.io.console import say

MOST_ODD_SHARE = 0.01  # of the rows of an input. With more, the input is refused


@dataclass
class Findings:
    """What was found out while data was read."""

    notes: list[str] = field(default_factory=list)  # what was printed
    problems: list[str] = field(default_factory=list)  # each thing that the user should correct
    refusals: list[str] = field(default_factory=list)  # why training would stop


_collected: ContextVar[Findings | None] = ContextVar("collected", default=None)
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)


@contextmanager
def collecting() -> Iterator[Findings]:
    """Collect all findings. Inside, a mistake in a `skippable` part is kept, and the work goes on to find the rest."""
    findings = Findings()
    token = _collected.set(findings)
    try:
        yield findings
    except UserError as error:
        if findings.refusals:  # what was skipped for them is the likely cause of this error
            raise UserError("\n".join(findings.refusals)) from error
        raise
    finally:
        _collected.reset(token)


def is_collecting() -> bool:
    return _collected.get() is not None


@contextmanager
def skippable() -> Iterator[None]:
    """A part of the reading that `collecting` can do without. Outside `collecting`, its errors are raised as usual."""
    try:
        yield
    except UserError as error:
        findings = _collected.get()
        if findings is None:
            raise
        findings.refusals.append(str(error))


def note(message: str, problems: Iterable[str] = ()) -> None:
    """Say how an input was read. `problems` are what the user should correct in it; `check` lists each of them."""
    say(message)
    if (recorded := _recorded.get()) is not None:
        recorded.append(message)
    if (findings := _collected.get()) is not None:
        findings.notes.append(message)
        findings.problems.extend(problems)


@contextmanager
def recording_notes() -> Iterator[list[str]]:
    """Keep the notes that are made inside. A cache repeats them whenever it serves the entry."""
    notes: list[str] = []
    token = _recorded.set(notes)
    try:
        yield notes
    finally:
        _recorded.reset(token)


class UnusableRows:
    """The rows of an input that cannot be used. A few are left out and counted; many mean that it is misread.

    Example:
        odd = UnusableRows(f"lines of {path}")
        for number, line in lines:
            with odd.skipping():
                ...  # raises a UserError that names the line and the cause
        odd.settle(len(lines))

    Args:
        what: What the rows are called in a message, in the plural.
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self.causes: list[str] = []

    def add(self, cause: str) -> None:
        """`cause` is a sentence that names the row."""
        self.causes.append(cause)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Count a `UserError` that is raised inside as one odd row."""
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
        if (findings := _collected.get()) is not None:
            findings.problems.extend(self.causes[1:])
