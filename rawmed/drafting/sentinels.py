"""Telling where a number such as -1 means missing, and where it is a value."""

from typing import NamedTuple

from rawmed.cohort.numbers import is_number
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, as_text, number_in, quoted, scalar
from rawmed.privacy.identifiers import classify_text
from rawmed.privacy.lexicon import has_term
from rawmed.spec.tables import ScopedMarker

_SENTINELS = (-1, -9, -99, -999, -9999)
_MIN_ITEM_STAYS = 20  # a spec must not name an item that few persons have


class _Series(NamedTuple):
    """The numbers of a column, or of one item in it, among which `sentinel` occurs."""

    column: str
    item: str | None
    sentinel: int
    is_missing: bool
    stay_count: int


def infer_sentinels(
    db: Database, sources: list[Source], item: str | None = None, link: str | None = None
) -> list[str | ScopedMarker]:
    """A sentinel is a marker for all of `sources` only if it is a value in none of their columns and items."""
    all_series = [
        series for source in sources for name in source.types for series in _find_series(db, source, name, item, link)
    ]
    markers: list[str | ScopedMarker] = []
    for sentinel in _SENTINELS:
        matches = [series for series in all_series if series.sentinel == sentinel]
        if matches and all(series.is_missing for series in matches):
            markers.append(str(sentinel))
            continue
        for column in dict.fromkeys(series.column for series in matches if series.is_missing):
            in_column = [series for series in matches if series.column == column]
            items = [
                series.item
                for series in in_column
                if series.is_missing and series.item and series.stay_count >= _MIN_ITEM_STAYS
                if not classify_text(series.item)
            ]
            if all(series.is_missing for series in in_column):
                markers.append(ScopedMarker(value=str(sentinel), column=column))
            elif item and items:
                markers.append(ScopedMarker(value=str(sentinel), column=column, where={item: sorted(items)}))
    return markers


def _find_series(db: Database, source: Source, name: str, item: str | None, link: str | None) -> list[_Series]:
    cell, sql_type = quoted(name), source.types[name]
    if sql_type == "VARCHAR":
        number, occurs = number_in(cell), f"starts_with({cell}, '-1') OR starts_with({cell}, '-9')"
    elif is_number(sql_type):
        number, occurs = f"{cell}::DOUBLE", f"{cell}::DOUBLE IN {_SENTINELS}"
    else:
        return []
    if not scalar(db, f"SELECT EXISTS (FROM {source.view} WHERE {occurs})"):
        return []
    item_text = as_text(quoted(item), source.types[item]) if item and item != name else "NULL"
    stay_count = f"count(DISTINCT {quoted(link)})" if link else "0"
    # A sentinel is a value if lower numbers occur, or if the scale runs up to it, as -1, 0, 1 does.
    query = f"""
        WITH counts AS (
            SELECT {item_text} AS item, {number} AS number, count(*) AS row_count, {stay_count} AS stay_count
            FROM {source.view} GROUP BY ALL
        )
        SELECT item, sentinel, max(stay_count),
               bool_or(number < 0 AND number < sentinel / 2 AND number NOT IN {_SENTINELS}) AS has_negatives,
               count(*) FILTER (number NOT IN {_SENTINELS}) = 0 AS is_alone,
               sentinel = -1 AND bool_and(number = round(number) OR number < 0) AND coalesce(
                   sum(row_count) FILTER (number > -1 AND number < 1), 0
               ) > 0.05 * sum(row_count) FILTER (number = sentinel) AS is_on_scale,
               sentinel = -1 AND count(*) FILTER (number > -1) = 1 AND max(number) = 1 AS is_sign
        FROM counts, unnest({list(_SENTINELS)}) sentinels(sentinel) WHERE number IS NOT NULL
        GROUP BY item, sentinel HAVING bool_or(number = sentinel)"""
    is_sex = has_term(name, "sex")
    return [
        _Series(name, item_value, sentinel, is_sex or not any(value_signs), stays)
        for item_value, sentinel, stays, *value_signs in db.execute(query).fetchall()
    ]
