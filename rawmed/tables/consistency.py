"""Making drawn cells agree with each other as the real ones do. Cells are still text here."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.codecs.distinct import distinct_rows, places_in_runs
from rawmed.cohort.layout import MINUTE, STAY, Role, Table
from rawmed.cohort.numbers import NUMBER_PATTERN, is_integer
from rawmed.cohort.rules import Formula, Regularities
from rawmed.spec.tables import MINUTES_PER

_WRITTEN = "__written"


def numbers_in(cells: pa.ChunkedArray | pa.Array) -> NDArray[np.float64]:
    """NaN for a cell that is no number."""
    cells = pc.utf8_trim_whitespace(cells)
    spelt = pc.if_else(pc.match_substring_regex(cells, f"^{NUMBER_PATTERN}$"), cells, None)
    return spelt.cast(pa.float64()).to_numpy(zero_copy_only=False)


def made_consistent(
    table: Table, rows: pa.Table, rules: Regularities, caps: pa.Table, counts: Counter[str], fixed: Collection[str] = ()
) -> pa.Table:
    """The `fixed` columns were asked for, and stay as they are."""
    if rules.unique:
        steps = np.floor(np.nan_to_num(rows[MINUTE].to_numpy()) / _time_step(table) + 1e-9)
        written = rows.append_column(_WRITTEN, pa.array(steps + 0))  # or -0 would differ from 0
        distinct = distinct_rows(written, [STAY, _WRITTEN, *filter(None, [table.item])])[0].drop_columns(_WRITTEN)
        counts["events_repeated"] += len(rows) - len(distinct)
        rows = distinct
    for early, late in rules.order * 2:  # twice, since mending one pair can upset another
        first, second = numbers_in(rows[early]), numbers_in(rows[late])
        if late not in fixed:
            rows = _with_numbers(rows, late, first, first > second)
    for formula in rules.formulas:
        if table.column(formula.column).role == Role.GENERATED and formula.column not in fixed:
            rows = _derived(table, rows, formula, caps)
    for column in (column for column in table.columns if column.ranked):
        stays = rows[STAY].to_numpy()
        order, ranks = np.lexsort((numbers_in(rows[column.name]), stays)), np.empty(len(rows))
        ranks[order] = places_in_runs(stays[order]) + 1
        rows = _with_numbers(rows, column.name, ranks, np.ones(len(rows), bool))
    return rows


def _time_step(table: Table) -> float:
    """The finest difference of time, in minutes, that the table can show."""
    if table.time and table.time_unit and is_integer(table.time.sql_type):
        return MINUTES_PER[table.time_unit]
    return MINUTES_PER["days" if table.time and table.time.date_only else "seconds"]


def product_of(formula: Formula, rows: pa.Table) -> NDArray[np.float64]:
    return formula.constant * np.prod([numbers_in(rows[name]) for name in formula.factors], 0)


def _derived(table: Table, rows: pa.Table, formula: Formula, caps: pa.Table) -> pa.Table:
    applies = np.isfinite(numbers_in(rows[formula.column]))
    for name, cell in formula.when.items():
        applies &= np.asarray(rows[name].is_null() if cell is None else pc.equal(rows[name], cell).fill_null(False))
    caps = caps.filter((pc.field("table") == table.name) & (pc.field("column") == formula.column))
    items = rows[table.item].fill_null("") if table.item else pa.repeat("", len(rows))
    low, high = (caps[side].take(pc.index_in(items, caps["item"])).to_numpy() for side in ("low", "high"))
    values = product_of(formula, rows)
    applies &= values > 0
    # A rate and a duration that are each common can multiply to a dose that nobody had, so the duration gives way.
    for name in [name for name in formula.factors if table.column(name).relative][:1]:
        scaled = numbers_in(rows[name]) * values.clip(low, high) / np.where(applies, values, 1)
        minutes = np.where(values > high, np.floor(scaled), np.ceil(scaled)).clip(1)
        rows = _with_numbers(rows, name, minutes, applies & ((values > high) | (values < low)))
    values = product_of(formula, rows).round(0 if is_integer(table.column(formula.column).sql_type) else 6)
    return _with_numbers(rows, formula.column, values, applies)


def _with_numbers(rows: pa.Table, name: str, numbers: NDArray[np.float64], where: NDArray[np.bool_]) -> pa.Table:
    cells = pc.if_else(where, pa.array(numbers, mask=~where).cast(pa.string()), rows[name])
    return rows.set_column(rows.schema.get_field_index(name), name, cells)
