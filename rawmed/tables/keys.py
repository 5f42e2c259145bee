"""Fresh ids. Stay i owns a block of them, so shards need not know of each other."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.codecs.distinct import factorise, places_in_runs
from rawmed.cohort.layout import MINUTE, STAY, Table
from rawmed.cohort.rules import Grouping

Numbers = NDArray[np.int64]
NONE = 0


def row_keys(rows: pa.Table, keys_per_stay: int) -> Numbers:
    """`rows` are in order of stay, here and below."""
    stays = rows[STAY].to_numpy()
    return stays * keys_per_stay + places_in_runs(stays) + 1


def group_keys(table: Table, rows: pa.Table, grouping: Grouping, keys_per_stay: int) -> Numbers:
    """A group takes its first row's id. It has no item twice at one time, so a repeat starts another group."""
    items, leaders = _leaders(table, rows, grouping)
    stays, minutes = rows[STAY].to_numpy(), _minutes(rows)
    _, repeats = _runs(stays, minutes, items)
    first, _ = _runs(stays, minutes * grouping.by_time, leaders, repeats)
    return np.where(leaders >= 0, row_keys(rows, keys_per_stay)[first], NONE)


def references(
    table: Table, rows: pa.Table, grouping: Grouping, other: Table, others: pa.Table, keys_per_stay: int
) -> Numbers:
    """The id of the stay's latest row of the other table, of the same item if there is one, or else of its first."""
    found, keys, stays = np.zeros(len(rows), np.int64), row_keys(others, keys_per_stay), rows[STAY].to_numpy()
    kinds = [np.zeros(len(rows) + len(others), np.int64)]
    if table.item and other.item:
        kinds.append(
            factorise(pa.chunked_array([*rows[table.item].chunks, *others[other.item].chunks], pa.string()))[0]
        )
    for kind in kinds if len(others) else ():
        series = np.concatenate([stays, others[STAY].to_numpy()]) * (kind.max() + 1) + kind
        # Complex numbers sort by their real part and then by their imaginary one: here by series and then by time.
        ours, theirs = np.split(series + 1j * np.concatenate([_minutes(rows), _minutes(others)]), [len(rows)])
        order = np.argsort(theirs, kind="stable")
        after = np.searchsorted(theirs[order], ours, side="right")
        for places in (order[after.clip(max=len(order) - 1)], order[(after - 1).clip(0)]):
            found = np.where(theirs[places].real == ours.real, keys[places], found)
    return np.where(_leaders(table, rows, grouping)[1] >= 0, found, NONE)


def _minutes(rows: pa.Table) -> NDArray[np.float64]:
    return np.nan_to_num(rows[MINUTE].to_numpy())


def _leaders(table: Table, rows: pa.Table, grouping: Grouping) -> tuple[Numbers, Numbers]:
    """Each row's item, and that item's leader or -1."""
    items, names = factorise(pc.fill_null(rows[table.item], "") if table.item else pa.repeat("", len(rows)))
    return items, np.array([grouping.leaders.get(name, -1) for name in names], np.int64)[items]


def _runs(*keys: NDArray) -> tuple[Numbers, Numbers]:
    """For each row: the first with the same keys, and how many such come before it."""
    order, places = np.lexsort(keys[::-1]), np.arange(len(keys[0]))
    opens = np.any([key[order] != np.roll(key[order], 1) for key in keys], 0)
    starts = np.maximum.accumulate(places * opens)
    first, before = np.empty_like(order), np.empty_like(order)
    first[order], before[order] = order[starts], places - starts
    return first, before
