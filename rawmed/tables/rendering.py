"""Giving synthetic events the source's columns, types and form of time, with fresh keys and dates."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.cohort.layout import MINUTE, STAY, Column, Role, Table
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.spec.tables import MINUTES_PER
from rawmed.tables import keys
from rawmed.tables.consistency import numbers_in, product_of

# Stays start at midnight on made-up days, later than even the shifted dates of public databases.
_FIRST_DAY = np.datetime64("2250-01-01", "us")
_DAYS, _DAY_STRIDE = 3652, 1009


def render(
    cohort: Cohort, stays: pa.Table, events: Sequence[pa.Table], keys_per_stay: int | None = None
) -> dict[str, pa.Table]:
    """Each table's stay column numbers the synthetic stays from 0, and its cells are text."""
    layout, tables = cohort.layout, {}
    drawn = {table.name: rows.sort_by(STAY) for table, rows in zip(layout.tables, [stays, *events], strict=True)}
    for name, (table, columns) in layout.files.items():
        schema = cohort.source_schema(name)
        cells = [
            _column(cohort, table, column, drawn, kind, keys_per_stay or layout.max_events)
            for column, kind in zip(columns, schema.types, strict=True)
        ]
        tables[name] = pa.Table.from_arrays(cells, schema=schema)
    return tables


def start_of(stays: NDArray[np.int64]) -> NDArray[np.datetime64]:
    return _FIRST_DAY + (stays * _DAY_STRIDE % _DAYS).astype("timedelta64[D]")


def _column(
    cohort: Cohort, table: Table, column: Column, drawn: dict[str, pa.Table], kind: pa.DataType, keys_per_stay: int
) -> pa.Array:
    rows, rules = drawn[table.name], cohort.regularities[table.name]
    stays, minutes = rows[STAY].to_numpy(), np.nan_to_num(rows[MINUTE].to_numpy())
    match column.role:
        case Role.STAY_KEY:
            return _keys(stays + 1, kind, table, column)
        case Role.ROW_KEY:
            return _keys(keys.row_keys(rows, keys_per_stay), kind, table, column)
        case Role.GROUP_KEY if column.refers_to:
            other = cohort.layout.table(column.refers_to), drawn[column.refers_to]
            return _keys(
                keys.references(table, rows, rules.groupings[column.name], *other, keys_per_stay), kind, table, column
            )
        case Role.GROUP_KEY:
            return _keys(keys.group_keys(table, rows, rules.groupings[column.name], keys_per_stay), kind, table, column)
        case Role.TIME:
            return _times(table, column, stays, minutes, kind)
        case Role.GENERATED if column.relative:
            own = _to_days(minutes) if table.time and table.time.date_only else minutes
            return _times(table, column, stays, own + numbers_in(rows[column.name]), kind)
        case Role.GENERATED:
            return typed_cells(rows[column.name], kind)
        case Role.DERIVED:
            values = product_of(next(rule for rule in rules.formulas if rule.column == column.name), rows)
            return _numbers(values.round(0 if pa.types.is_integer(kind) else 6), kind)
    return pa.nulls(len(rows), kind)


def typed_cells(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_decimal(kind):
        return pc.round(cells.cast(pa.decimal256(70, 35)), kind.scale).cast(kind)
    return cells.cast(kind)


def _keys(numbers: NDArray[np.int64], kind: pa.DataType, table: Table, column: Column) -> pa.Array:
    fresh = pa.array(numbers, mask=numbers == keys.NONE)
    try:
        return fresh.cast(pa.string()).cast(kind) if pa.types.is_decimal(kind) else fresh.cast(kind)
    except pa.ArrowInvalid:
        raise RawmedError(
            f"The type of {table.name}.{column.name} ({kind}) is too narrow for this many stays. "
            "Ask for fewer, or give the source column a 64-bit type."
        ) from None


def _numbers(numbers: NDArray[np.float64], kind: pa.DataType) -> pa.Array:
    return pa.array(numbers, mask=np.isnan(numbers)).cast(kind, safe=False)


def _to_days(minutes: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.floor(minutes / MINUTES_PER["days"]) * MINUTES_PER["days"]


def _times(
    table: Table, column: Column, stays: NDArray[np.int64], minutes: NDArray[np.float64], kind: pa.DataType
) -> pa.Array:
    if np.isnan(minutes).all():  # a column that is always empty has no type of time
        return pa.nulls(len(minutes), kind)
    if table.time_unit:
        offsets = np.round(minutes / MINUTES_PER[table.time_unit], 9)
        return _numbers(np.floor(offsets) if pa.types.is_integer(kind) else offsets, kind)
    seconds = np.round((_to_days(minutes) if column.date_only else minutes) * 60)
    times = start_of(stays) + np.nan_to_num(seconds).astype("timedelta64[s]")
    return pa.array(times, mask=np.isnan(seconds)).cast(kind, safe=False)
