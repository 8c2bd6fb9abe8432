"""How a user's mistake is told apart from a bug of ours."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can correct. The message names the file or the setting, and says what to do."""


class NoDataError(UserError):
    """A folder holds no data set of the kind that was looked for."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    matches = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def some_of(items: Iterable[str], most: int = 5) -> str:
    """The items as a short list for a message, such as `a, b and 7 more`."""
    items = list(items)
    shown = ", ".join(items[:most])
    if len(items) <= most:
        return shown
    return f"{shown} and {len(items) - most} more"
