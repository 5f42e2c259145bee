"""A seeded subsample of a side, held in memory for the metrics that fit models."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.codecs.distinct import factorise
from rawmed.cohort.layout import MINUTE, STAY, Table
from rawmed.evaluation.figures import Floats
from rawmed.evaluation.sides import VALUE, Side
from rawmed.tables.facts import Facts


class Code(NamedTuple):
    """What was recorded: an item, or a column of a table that has no items."""

    table: str
    item: str | None
    column: str | None = None
    category: str | None = None


class Readings(NamedTuple):
    """Events in long form, in order of stay and time. Events with no time come first."""

    stays: NDArray[np.int64]
    minutes: Floats
    codes: NDArray[np.int64]
    values: Floats
    names: list[Code]

    def where(self, kept: NDArray[np.bool_]) -> "Readings":
        return Readings(self.stays[kept], self.minutes[kept], self.codes[kept], self.values[kept], self.names)

    def of_codes(self, names: list[Code]) -> "Readings":
        """Only the given codes, numbered as they are listed."""
        places = {name: place for place, name in enumerate(names)}
        codes = np.array([places.get(name, -1) for name in self.names], np.int64)[self.codes]
        return self._replace(codes=codes, names=names).where(codes >= 0)

    def commonest(self, each_table: int | None = None) -> list[Code]:
        counts = np.bincount(self.codes, minlength=len(self.names))
        taken, ranked = Counter[str](), []
        for code in sorted(np.flatnonzero(counts), key=lambda code: (-counts[code], str(self.names[code]))):
            taken[self.names[code].table] += 1
            if each_table is None or taken[self.names[code].table] <= each_table:
                ranked.append(self.names[code])
        return ranked

    def summary(self, stays: int) -> dict[str, Floats]:
        """[stays, codes] aggregates; NaN where a stay has no value."""
        size, shape = stays * len(self.names), (stays, len(self.names))
        cells = self.stays * len(self.names) + self.codes
        valued, values = cells[np.isfinite(self.values)], self.values[np.isfinite(self.values)]
        n = np.bincount(valued, minlength=size).astype(np.float64)
        n[n == 0] = np.nan
        mean = np.bincount(valued, values, size) / n
        spread = np.sqrt(np.bincount(valued, (values - mean[valued]) ** 2, size) / n)
        last, least, most = (np.full(size, np.nan) for _ in range(3))
        last[valued] = values
        np.fmin.at(least, valued, values)
        np.fmax.at(most, valued, values)
        # Rounding keeps the arithmetic's noise from telling two equal stays apart.
        found = {"count": np.bincount(cells, minlength=size) * 1.0, "mean": mean, "sd": spread.round(9), "last": last}
        return {name: array.reshape(shape) for name, array in (found | {"min": least, "max": most}).items()}


@dataclass(frozen=True)
class Sample:
    """Stays are numbered from 0 in random order, so that the first few are themselves a random sample."""

    tables: list[Table]
    events: list[pa.Table]
    persons: NDArray[np.int64]
    attributes: pa.Table

    @classmethod
    def draw(cls, side: Side, limit: int, seed: int) -> Self:
        chosen = np.random.default_rng(seed).permutation(side.stays)[:limit]
        events = []
        for table in side.tables:
            rows = pa.concat_tables(_renumbered(side.read(table, part), chosen) for part in range(side.parts))
            # Sorting on every column makes the sample the same however the side was cut into parts.
            order = [STAY, MINUTE, *(column.name for column in table.generated)]
            events.append(rows.sort_by([(name, "ascending") for name in order]).combine_chunks())
        return cls(side.tables, events, side.persons[chosen], side.attributes.take(chosen))

    def __len__(self) -> int:
        return len(self.persons)

    def take(self, stays: NDArray[np.int64]) -> "Sample":
        return Sample(
            self.tables,
            [_renumbered(rows, stays) for rows in self.events],
            self.persons[stays],
            self.attributes.take(stays),
        )

    def first(self, count: int) -> "Sample":
        return self if count >= len(self) else self.take(np.arange(count))

    def until(self, minute: float) -> "Sample":
        early = pc.field(MINUTE).is_null() | (pc.field(MINUTE) <= minute)
        return Sample(self.tables, [rows.filter(early) for rows in self.events], self.persons, self.attributes)

    def column(self, name: str) -> NDArray:
        """The stay, minute or main value of every event, table after table."""
        return np.concatenate([rows[name].to_numpy() for rows in self.events])

    @cached_property
    def facts(self) -> Facts:
        return Facts.of(self.tables, self.events)

    @cached_property
    def readings(self) -> Readings:
        """Each event's item with its main value; in a table with no items, each filled cell."""
        return self._long(every_cell=False)

    @cached_property
    def cells(self) -> Readings:
        """The readings, and also each other cell under its item."""
        return self._long(every_cell=True)

    def _long(self, every_cell: bool) -> Readings:
        names: list[Code] = []
        parts = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0))]

        def add(rows: pa.Table, codes: NDArray[np.int64], values: Floats, known: list[Code]) -> None:
            parts.append((rows[STAY].to_numpy(), rows[MINUTE].to_numpy(), codes + len(names), values))
            names.extend(known)

        for table, rows in zip(self.tables, self.events, strict=True):
            if table.item:
                codes, items = factorise(rows[table.item])
                add(rows, codes, rows[VALUE].to_numpy(), [Code(table.name, item) for item in items])
            for column in table.dependent if every_cell or not table.item else []:
                if table.item and column is table.main_value and column.scored_as_number:
                    continue
                filled = rows.filter(rows[column.name].is_valid())
                blank = pa.nulls(len(filled), pa.string())
                codes, items = factorise(filled[table.item] if table.item else blank)
                kinds, categories = factorise(blank if column.scored_as_number else filled[column.name])
                pairs, codes = np.unique(codes * len(categories) + kinds, return_inverse=True)
                known = [
                    Code(table.name, items[p // len(categories)], column.name, categories[p % len(categories)])
                    for p in pairs
                ]
                add(
                    filled,
                    codes,
                    filled[column.name].to_numpy() if column.scored_as_number else np.full(len(filled), np.nan),
                    known,
                )
        stays, minutes, codes, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        order = np.lexsort((np.nan_to_num(minutes, nan=-np.inf), stays))
        return Readings(stays[order], minutes[order], codes[order], values[order], names)


def _renumbered(rows: pa.Table, stays: NDArray[np.int64]) -> pa.Table:
    places = pc.index_in(rows[STAY], pa.array(stays, pa.int64())).cast(pa.int64())
    return rows.set_column(rows.schema.get_field_index(STAY), STAY, places).filter(places.is_valid())
