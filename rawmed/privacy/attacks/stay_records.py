"""Stays of event tables as `Records`. All datasets are encoded together, so they share their feature indices."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from rawmed.codecs.distinct import places_in_runs
from rawmed.cohort.layout import MINUTE, STAY, Table
from rawmed.privacy.attacks.records import Floats, Indices, Mask, Records, build_matrix

_GRID_EVENTS = 512  # the paper's token grid also has a maximum length
_KNOWN_FRACTION = 0.6  # item inference knows the most common items that make up this fraction of all events
_BIN_WIDTH = 0.35  # of the asinh of the distance from the item's median, in interquartile ranges


class _Encoding(NamedTuple):
    """For each row, the index of its value in sorted order; -1 is null."""

    indices: Indices
    size: int

    def encode_pairs(self, other: "_Encoding") -> "_Encoding":
        """The pairs of values. A pair is null if `other` is."""
        return _encode_values(pa.array((self.indices + 1) * other.size + other.indices, mask=other.indices < 0))

    def fill_nulls(self) -> "_Encoding":
        return _Encoding(self.indices + 1, self.size + 1)


def build_stay_records(
    tables: Sequence[Table], events: Sequence[pa.Table], attributes: pa.Table, person_ids: Indices, real_count: int
) -> Records:
    """The `STAY` column of `events` indexes the rows of `attributes`, of which the first `real_count` are real."""
    builder = _RecordBuilder(len(person_ids), real_count)
    for table, rows, event_indices in zip(tables, events, _index_events(tables, events), strict=True):
        builder.add_events(table, rows, event_indices)
    for name in attributes.column_names:
        builder.add_attribute(attributes[name])
    return builder.build_records(person_ids)


class _RecordBuilder:
    def __init__(self, record_count: int, real_count: int) -> None:
        self._record_count, self._real_count = record_count, real_count
        self._blocks: dict[str, list[sparse.csr_array]] = defaultdict(list)
        self._attributes: list[Indices] = []
        self._readings: list[tuple[Indices, _Encoding, _Encoding]] = []  # record indices, items, (item, value) pairs

    def add_events(self, table: Table, rows: pa.Table, event_indices: Indices) -> None:
        record_indices = rows[STAY].to_numpy()
        columns = {column.name: _encode_values(rows[column.name]) for column in table.generated}
        items = columns[table.item] if table.item else _Encoding(np.zeros(len(rows), np.int64), 1)
        facts = items.fill_nulls()
        if table.item:
            self._add_block(record_indices, items, "values", "bins")
        for column in table.dependent:
            pairs = items.encode_pairs(columns[column.name])
            if table.item and column.name != table.value:
                self._add_block(record_indices, pairs, "other_cells")
                continue
            facts = facts.encode_pairs(columns[column.name].fill_nulls())
            self._add_block(record_indices, pairs, "values")
            self._add_bins(record_indices, items, pairs, rows[column.name])
            if not table.item:  # each column of a wide table is an item
                self._readings.append((record_indices, _Encoding(np.minimum(pairs.indices, 0), 1), pairs))
        if table.item:
            self._readings.append((record_indices, items, facts))
        self._add_block(record_indices, facts, "facts")
        self._add_block(record_indices, _encode_values(rows[MINUTE]), "other_cells")
        in_grid = event_indices < _GRID_EVENTS
        grid_rows = _Encoding(event_indices[in_grid], _GRID_EVENTS)
        for indices, size in columns.values():
            self._add_block(record_indices[in_grid], grid_rows.encode_pairs(_Encoding(indices[in_grid], size)), "grid")

    def add_attribute(self, values: pa.ChunkedArray) -> None:
        record_indices, categories = np.arange(self._record_count), _encode_values(values)
        self._attributes.append(categories.indices)
        self._add_block(record_indices, categories, "other_cells")
        self._add_bins(record_indices, _Encoding(np.zeros(len(values), np.int64), 1), categories, values)

    def build_records(self, person_ids: Indices) -> Records:
        self._split_readings()
        return Records(
            person_ids=person_ids,
            facts=self._join_blocks("facts"),
            values=self._join_blocks("values"),
            cells=self._join_blocks("values", "other_cells"),
            bins=self._join_blocks("bins"),
            grid=self._join_blocks("grid"),
            known_facts=self._join_blocks("known_facts"),
            hidden_items=self._join_blocks("hidden_items"),
            attributes=np.array(self._attributes, np.int64).reshape(-1, self._record_count).T,
        )

    def _add_block(self, record_indices: Indices, features: _Encoding, *matrix_names: str) -> None:
        valid = features.indices >= 0
        block = build_matrix(record_indices[valid], features.indices[valid], (self._record_count, features.size))
        for name in matrix_names:
            self._blocks[name].append(block)

    def _join_blocks(self, *matrix_names: str) -> sparse.csr_array:
        empty = sparse.csr_array((self._record_count, 0), dtype=np.float32)
        return sparse.hstack([empty, *(block for name in matrix_names for block in self._blocks[name])], "csr")

    def _add_bins(self, record_indices: Indices, items: _Encoding, pairs: _Encoding, values: pa.ChunkedArray) -> None:
        if pa.types.is_floating(values.type):
            bins = _bin_numbers(values.to_numpy(), items.fill_nulls(), record_indices < self._real_count)
            pairs = items.encode_pairs(_encode_values(pa.array(bins, mask=np.isnan(bins))))
        self._add_block(record_indices, pairs, "bins")

    def _split_readings(self) -> None:
        """Divide the items into known and hidden ones by their frequency among all real records."""
        table_counts = [
            np.bincount(items.indices[(records < self._real_count) & (items.indices >= 0)], minlength=items.size)
            for records, items, _ in self._readings
        ]
        counts = np.concatenate([np.zeros(0, np.int64), *table_counts])
        order = np.argsort(-counts, kind="stable")
        known_mask = order.argsort() <= np.searchsorted(counts[order].cumsum(), _KNOWN_FRACTION * counts.sum())
        start = 0
        for record_indices, items, pairs in self._readings:
            item_range, start = slice(start, start + items.size), start + items.size
            hidden_mask = ~known_mask[item_range] & (counts[item_range] > 0)
            is_known = np.append(known_mask[item_range], False)[items.indices]
            hidden_indices = np.append(np.where(hidden_mask, hidden_mask.cumsum() - 1, -1), -1)[items.indices]
            self._add_block(record_indices, _Encoding(np.where(is_known, pairs.indices, -1), pairs.size), "known_facts")
            self._add_block(record_indices, _Encoding(hidden_indices, int(hidden_mask.sum())), "hidden_items")


def _encode_values(values: pa.Array | pa.ChunkedArray) -> _Encoding:
    """Indices follow the sorted values, so they do not depend on the order of the rows."""
    distinct = values.unique().drop_null().sort()
    return _Encoding(pc.index_in(values, distinct).fill_null(-1).to_numpy().astype(np.int64), len(distinct))


def _index_events(tables: Sequence[Table], events: Sequence[pa.Table]) -> list[Indices]:
    """For each table, each row's index among all events of its stay, in order of time, table, item and value."""
    sort_keys: list[list[NDArray]] = [[np.zeros(0, np.int64)] * 3]
    for table_index, (table, rows) in enumerate(zip(tables, events, strict=True)):
        tie_breaker = _Encoding(np.zeros(len(rows), np.int64), 1)
        for column in table.generated:
            tie_breaker = tie_breaker.encode_pairs(_encode_values(rows[column.name]).fill_nulls())
        minutes = rows[MINUTE].fill_null(-np.inf).to_numpy()
        sort_keys.append([(table_index << 40) + tie_breaker.indices, minutes, rows[STAY].to_numpy()])
    keys = [np.concatenate(arrays) for arrays in zip(*sort_keys, strict=True)]
    order, event_indices = np.lexsort(keys), np.empty(len(keys[0]), np.int64)
    event_indices[order] = places_in_runs(keys[-1][order])
    return np.split(event_indices, np.cumsum([len(rows) for rows in events], dtype=np.int64))[:-1]


def _bin_numbers(numbers: Floats, items: _Encoding, real_mask: Mask) -> Floats:
    """Each number's bin on its item's scale, which comes from the real rows; NaN stays NaN."""
    real_mask = real_mask & np.isfinite(numbers)
    real_items, real_numbers = items.indices[real_mask], numbers[real_mask]
    sorted_numbers = np.append(real_numbers[np.lexsort((real_numbers, real_items))], 0)
    counts = np.bincount(real_items, minlength=items.size)
    lower, median, upper = (sorted_numbers[counts.cumsum() - counts + counts * quarter // 4] for quarter in (1, 2, 3))
    scales = np.where(upper > lower, upper - lower, np.abs(median) + (median == 0))
    return np.floor(np.arcsinh((numbers - median[items.indices]) / scales[items.indices]) / _BIN_WIDTH + 0.5)
