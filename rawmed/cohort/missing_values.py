"""Missing-value markers that hold only in one column, or only for some items."""

from collections.abc import Iterable

from rawmed.cohort.headers import Header
from rawmed.cohort.numbers import is_number
from rawmed.cohort.sql import as_text, literal, quoted
from rawmed.spec.tables import ScopedMarker


def mask_markers(header: Header, view: str, types: dict[str, str], markers: Iterable[ScopedMarker]) -> str:
    """SQL for the rows of `view` with null where a marker applies. One whose column `header` lacks is skipped."""
    conditions: dict[str, list[str]] = {}
    for marker in (marker for marker in markers if header.has(marker.column)):
        name = header.column(marker.column, "missing")
        value = f"TRY_CAST({literal(marker.value)} AS DOUBLE)"
        tests = [f"TRY_CAST({quoted(name)} AS DOUBLE) = {value}"]
        if not is_number(types[name]):
            tests = [f"({tests[0]} OR {quoted(name)}::VARCHAR = {literal(marker.value)})"]
        for other, items in marker.where.items():
            other = header.column(other, "missing.where")
            tests.append(f"{as_text(quoted(other), types[other])} IN ({', '.join(map(literal, items))})")
        conditions.setdefault(name, []).append(" AND ".join(tests))
    cells = [
        f"CASE WHEN {' OR '.join(tests)} THEN NULL ELSE {quoted(name)} END AS {quoted(name)}"
        for name, tests in conditions.items()
    ]
    return f"(SELECT * REPLACE ({', '.join(cells)}) FROM {view})" if cells else view
