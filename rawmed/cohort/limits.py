"""The limits on input. docs/spec.md states them."""

from pathlib import Path

from rawmed.errors import RawmedError

CELL_BYTES = 1_000_000
COLUMNS = 2000  # in a file
LEARNT_COLUMNS = 300  # of a table
CATEGORIES = 50_000  # of a column, that enough persons share
PAIRS = 100_000_000  # a column's categories times its table's items
EVENTS_A_STAY = 1_000_000
VISITS_A_PERSON = 5000


def refuse_beyond(limit: int, found: int, what: str, place: str | Path, remedy: str) -> None:
    if found > limit:
        raise RawmedError(f"{place} has {found:,} {what}, and the limit is {limit:,}. {remedy}.")
