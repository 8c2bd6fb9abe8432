"""How a user's mistake is told apart from a fault of ours."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can mend. The message names the file or key, and the cure."""


class NoDataError(UserError):
    """A folder holds no data set of the kind that was looked for."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    matches = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def some_of(items: Iterable[str], most: int = 5) -> str:
    """A list that stays short enough for a message."""
    listed = list(items)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
