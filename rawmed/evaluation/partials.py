"""Mergeable statistics. Each is a table of sums by keys, so those of any two parts add up to that of both.

One key is always the stay's group, which lets intervals come from resampling groups after the merge.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from rawmed.cluster.tasks import run_over_parts
from rawmed.cohort.grid import to_ticks
from rawmed.cohort.layout import MINUTE, STAY, Column, Table
from rawmed.cohort.numbers import is_number
from rawmed.evaluation.figures import GROUPS
from rawmed.evaluation.sides import Side

Statistics = dict[tuple[str, ...], pa.Table]
GRID_MINUTES = 10
_SUMS = ("n", "x", "y", "xx", "yy", "xy")


def statistics_of(side: Side, cells: bool = True, times: bool = True) -> Statistics:
    partials: dict[tuple[str, ...], list[pa.Table]] = defaultdict(list)
    for partial in run_over_parts(_partial, [(side.files_only(), part, cells, times) for part in range(side.parts)]):
        for name, sums in partial.items():
            partials[name].append(sums)
    return {name: _summed(pa.concat_tables(tables)) for name, tables in partials.items()}


def matrix_order(table: Table) -> list[Column]:
    """Numeric columns, then categorical ones. Theil's U is not symmetric, so the order is the paper's."""
    columns = [column for column in table.columns if column in table.generated]
    return sorted(
        columns,
        key=lambda c: (not c.scored_as_number, is_number(c.sql_type) and c.kind == "category" and c.name != table.item),
    )


def _partial(side: Side, part: int, cells: bool, times: bool) -> Statistics:
    events = [side.read(table, part, encoded=True) for table in side.tables]
    partial = time_sums(events, np.arange(part, side.stays, side.parts)) if times else {}
    for table, rows in zip(side.tables, events if cells else [], strict=False):
        partial |= _cell_sums(table, rows)
    return partial


def _cell_sums(table: Table, rows: pa.Table) -> Statistics:
    columns = matrix_order(table)
    named = {f"c{index}": rows[column.name] for index, column in enumerate(columns)}
    # Rows repeat a great deal, so all else is summed over the distinct ones.
    distinct = pa.table({"group": rows[STAY].to_numpy() % GROUPS, **named})
    distinct = distinct.group_by(distinct.column_names, use_threads=False).aggregate([([], "count_all")])
    cells = {
        c.name: distinct[key].cast(pa.float64() if c.scored_as_number else pa.string())
        for key, c in zip(named, columns, strict=True)
    }
    weight = distinct["count_all"].cast(pa.float64())
    base = {
        "group": distinct["group"],
        "item": cells[table.item] if table.item else pa.nulls(len(distinct), pa.string()),
        "n": weight,
    }

    def summed(needed: Sequence[Column], **more: pa.ChunkedArray) -> pa.Table:
        sums = pa.table(base | more)
        if needed:
            sums = sums.filter(pc.and_(cells[needed[0].name].is_valid(), cells[needed[-1].name].is_valid()))
        return _summed(sums)

    def weighted(*factors: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.multiply(weighted(*factors[1:]), factors[0]) if factors else weight

    categories = {f"k{index}": cells[c.name] for index, c in enumerate(columns) if not c.scored_as_number}
    sums: Statistics = {("rows", table.name): summed([]), ("combinations", table.name): summed([], **categories)}
    for column in columns:
        sums["values", table.name, column.name] = summed([column], a=cells[column.name])
    for pair in combinations_with_replacement(columns, 2):
        x, y = (cells[column.name] for column in pair)
        if pair[1].scored_as_number:
            more = {
                "x": weighted(x),
                "y": weighted(y),
                "xx": weighted(x, x),
                "yy": weighted(y, y),
                "xy": weighted(x, y),
            }
        else:
            more = {"b": y, "x": weighted(x), "xx": weighted(x, x)} if pair[0].scored_as_number else {"a": x, "b": y}
        sums["pair", table.name, pair[0].name, pair[1].name] = summed(pair, **more)
    return sums


def time_observations(
    events: Sequence[pa.Table], stays: NDArray[np.int64]
) -> dict[str, tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each temporal metric, the stay and the value of every observation. `stays` are sorted."""
    owners, minutes = (np.concatenate([rows[name].to_numpy() for rows in events]) for name in (STAY, MINUTE))
    counts = np.bincount(owners, minlength=stays.max(initial=0) + 1)[stays]
    timed = np.isfinite(minutes)
    # One sort of packed keys orders the events by stay and then by time.
    ticks = to_ticks(minutes[timed].clip(-1e9, 1e9), GRID_MINUTES) + 2**30
    owners, ticks = np.divmod(np.sort(owners[timed] * 2**31 + ticks), 2**31)
    times = (ticks - 2**30) * GRID_MINUTES
    follows = owners[1:] == owners[:-1]
    gap_owners, gaps = owners[1:][follows], np.diff(times)[follows]
    return {
        "time_gap": (gap_owners[gaps > 0], gaps[gaps > 0]),
        "time_gap_with_ties": (gap_owners, gaps),
        "absolute_time": (owners, times),
        "event_count": (stays, counts),
    }


def time_sums(events: Sequence[pa.Table], stays: NDArray[np.int64]) -> Statistics:
    return {
        ("time", name): _summed(pa.table({"group": owners % GROUPS, "a": values, "n": np.ones(len(values))}))
        for name, (owners, values) in time_observations(events, stays).items()
    }


def _summed(rows: pa.Table) -> pa.Table:
    sums = [name for name in rows.column_names if name in _SUMS]
    keys = [name for name in rows.column_names if name not in _SUMS]
    grouped = rows.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in sums])
    return grouped.rename_columns({f"{name}_sum": name for name in sums})


class Aligned:
    """Sums from several sides, laid out on the same sorted keys. The first of several keys divides them into runs."""

    def __init__(self, sides: Sequence[pa.Table], keys: Sequence[str]) -> None:
        joined = pa.concat_tables(sides)
        index = np.zeros(len(joined), np.int64)
        for key in keys:
            values = pc.unique(joined[key]).sort()
            index = index * len(values) + pc.index_in(joined[key], values).to_numpy()
            index = np.unique(index, return_inverse=True)[1]
        first = np.unique(index, return_index=True)[1]
        self.keys, self.size = joined.select(keys).take(first) if keys else None, len(first)
        self._sides, self._index = sides, np.split(index, np.cumsum([len(side) for side in sides])[:-1])

    def by_group(self, side: int, name: str = "n") -> sparse.csr_array:
        """[keys, groups]. Multiplied by resampling weights it gives [keys, replicates]."""
        rows = self._sides[side]
        return sparse.csr_array(
            (rows[name].to_numpy(), (self._index[side], rows["group"].to_numpy())), (self.size, GROUPS)
        )

    def items(self, known: Sequence[str] | None) -> sparse.csr_array:
        """[items, keys], which adds up each known item's keys; with none given, one row that adds up all."""
        if known is None:
            return sparse.csr_array(np.ones((1, self.size)))
        assert self.keys is not None
        owner = pc.index_in(self.keys["item"], pa.array(known, pa.string())).fill_null(-1).to_numpy()
        kept = np.flatnonzero(owner >= 0)
        return sparse.csr_array((np.ones(len(kept)), (owner[kept], kept)), (len(known), self.size))


def rows_by_item(statistics: Statistics, table: Table) -> dict[str | None, float]:
    totals = (
        statistics["rows", table.name]
        .group_by("item")
        .aggregate([("n", "sum")])
        .sort_by([("n_sum", "descending"), ("item", "ascending")])
    )
    return dict(zip(totals["item"].to_pylist(), totals["n_sum"].to_pylist(), strict=True))
