"""The one exception that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class RawmedError(Exception):
    """A problem that the user can put right. Its message names the remedy and never holds a cell value."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no known name is close."""
    spelling = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), spelling, n=1, cutoff=0.7)
    return f" Did you mean '{spelling[close[0]]}'?" if close else ""
