"""SQL for a time as minutes after another."""

from dataclasses import replace

from rawmed.cohort.layout import Column, Table
from rawmed.cohort.numbers import is_number
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, is_date, literal, quoted, scalar
from rawmed.errors import RawmedError
from rawmed.spec.tables import MINUTES_PER

_ZONED = "TIMESTAMP WITH TIME ZONE"


def minutes_between(start: str, end: str, date_only: bool = False) -> str:
    """A date counts from the day of `start`, so what happened later on that day does not seem to come before it."""
    start, end = (f"TRY_CAST({time} AS TIMESTAMP)" for time in (start, end))
    start = f"date_trunc('day', {start})" if date_only else start
    return f"((epoch_ms({end}) - epoch_ms({start})) / 60000)"


def minutes_after_row(table: Table, column: Column) -> str:
    assert table.time
    own, other = quoted(table.time.name), quoted(column.name)
    if table.time_unit:
        return f"round((TRY_CAST({other} AS DOUBLE) - TRY_CAST({own} AS DOUBLE)) * {MINUTES_PER[table.time_unit]}, 2)"
    return f"round({minutes_between(own, other, column.date_only)}, 2)"


def as_learnt(table: Table, rows: str) -> str:
    """The same rows, with each second time as minutes."""
    times = [f"{minutes_after_row(table, c)} AS {quoted(c.name)}" for c in table.columns if c.relative]
    return f"(SELECT * REPLACE ({', '.join(times)}) FROM {rows})" if times else rows


def has_only_dates(db: Database, source: Source, name: str) -> bool:
    cell = f"{quoted(name)}::TIMESTAMP"
    timed = f"SELECT EXISTS (FROM {source.view} WHERE {cell} != date_trunc('day', {cell}))"
    return is_date(source.types[name]) and not scalar(db, timed)


class TimeZones:
    """Timestamps that name their zone can be set against those that do not only if the latter's zone is known."""

    def __init__(self, local: str | None) -> None:
        self._local, self._first = local, dict[bool, str]()

    def aligned(self, source: Source, names: list[str]) -> Source:
        """`names` are the columns whose times count."""
        if self._local:
            zoned = [name for name, kind in source.types.items() if kind == _ZONED]
            cells = ", ".join(f"timezone({literal(self._local)}, {quoted(name)}) AS {quoted(name)}" for name in zoned)
            view = f"(SELECT * REPLACE ({cells}) FROM {source.view})" if zoned else source.view
            return replace(source, view=view, types=source.types | dict.fromkeys(zoned, "TIMESTAMP"))
        for name in (source.header.column(name, "") for name in names if source.header.has(name)):
            if source.types[name].startswith("TIMESTAMP"):
                self._first.setdefault(source.types[name] == _ZONED, f"{source.header.path}, column '{name}'")
        if len(self._first) > 1:
            raise RawmedError(
                f"{self._first[True]}, names a time zone, but {self._first[False]}, does not. "
                'Set reading.time_zone to the zone of the latter, such as "Europe/Berlin".'
            )
        return source


def check_time(source: Source, name: str, offset: bool, setting: str, db: Database | None = None) -> None:
    sql_type, place = source.types[name], f"{source.header.path}, column '{name}'"
    if db is not None and not scalar(db, f"SELECT EXISTS (FROM {source.view} WHERE {quoted(name)} IS NOT NULL)"):
        return
    if offset and not is_number(sql_type):
        raise RawmedError(
            f"{place}: not every cell is a number. Remove {setting} if these are timestamps; "
            "otherwise list the text that means missing in reading.missing."
        )
    if not offset and is_number(sql_type):
        raise RawmedError(f"{place} holds numbers, not timestamps. If they are offsets, say so with a time_unit.")
    if not offset and not is_date(sql_type):
        raise RawmedError(
            f"{place}: not every cell is a timestamp in one known spelling. Set reading.date_format, "
            "or list the text that means missing in reading.missing."
        )
