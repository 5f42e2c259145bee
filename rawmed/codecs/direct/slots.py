"""What one column may hold with each item, and how often it does: the prior and the masks of its token.

A token is null, "as last time in this stay", "as in an earlier column of this row", a bin of numbers, or a text.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from rawmed.codecs.direct.numbers import BINS, Binned, bin_numbers, usual_decimals
from rawmed.codecs.direct.values import NULL, Cells, Values
from rawmed.spec.settings import Privacy

AS_LAST = 1
FIRST_COPY = 2
_LEAST_EQUAL_SHARE = 0.05  # below which an equality is left to chance
_RESTATING_SHARE = 0.97
_FALLBACK = 1e-3  # of a count: what is always copied can still be drawn where there is nothing to copy


class Slot(BaseModel):
    table: int
    place: int  # among the table's dependent columns
    per_stay: bool
    whole: bool  # the column holds integers
    is_main: bool
    copies: list[int]  # places of the earlier columns that it may equal
    bins: int  # BINS, or 0 if it has no numbers
    texts: list[int]  # value ids
    decimals: list[int]  # for each item of the table

    @property
    def first_bin(self) -> int:
        return FIRST_COPY + len(self.copies)

    @property
    def first_text(self) -> int:
        return self.first_bin + self.bins

    @property
    def classes(self) -> int:
        return self.first_text + len(self.texts)


class SlotArrays(NamedTuple):
    counts: NDArray[np.float32]  # [items, classes]; a class with none is illegal
    certain: NDArray[np.bool_]  # [items, copies]: where that earlier column is a number, this one equals it
    starts: NDArray[np.int64]  # [items, BINS]: each bin's first value id; an empty bin has the next one's
    spans: NDArray[np.int64]  # [items, 2]: the lowest and highest id
    keys: NDArray[np.int64]  # for each value of each bin, ascending: (item * BINS + bin) * len(values) + id
    shares: NDArray[np.float64]  # of its bin


def rows_of_items(items: NDArray[np.int64], count: int) -> Iterator[NDArray[np.int64]]:
    yield from np.split(np.argsort(items, kind="stable"), np.bincount(items, minlength=count).cumsum())[:count]


def bin_column(
    cells: Cells, items: NDArray[np.int64], persons: NDArray[np.int64], count: int, per_stay: bool, privacy: Privacy
) -> list[Binned | None]:
    """For each item that has numbers, their bins. A column that describes the stay has the same for all."""
    numbers = cells.numbers[cells.rows]
    numeric = ~np.isnan(numbers)
    pooled = bin_numbers(numbers[numeric], persons[numeric], privacy) if per_stay and numeric.any() else None
    groups = (rows[numeric[rows]] for rows in rows_of_items(items, count))
    return [(pooled or bin_numbers(numbers[rows], persons[rows], privacy)) if len(rows) else None for rows in groups]


def padding_by_item(cells: Cells, items: NDArray[np.int64], count: int) -> list[int]:
    found = []
    for rows in rows_of_items(items, count):
        used, uses = np.unique(cells.rows[rows], return_counts=True)
        commonest = [(used[at], uses[at]) for at in np.argsort(-uses)[:200] if not np.isnan(cells.numbers[used[at]])]
        found.append(usual_decimals({str(cells.spellings[index]): int(n) for index, n in commonest}))
    return found


def count_tokens(
    slot: Slot,
    values: Values,
    binned: list[Binned | None],
    items: NDArray[np.int64],
    row_ids: NDArray[np.int64],
    last_ids: NDArray[np.int64],
) -> SlotArrays:
    """`row_ids` are the value ids of the table's rows, and `last_ids` those that this column had before."""
    ids, count = row_ids[:, slot.place], len(binned)
    numeric, rows = ids >= values.first_number, np.bincount(items, minlength=count)
    counts, unexplained = np.zeros((count, slot.classes)), np.ones(len(ids), bool)
    sources = [(FIRST_COPY + at, row_ids[:, place], numeric) for at, place in enumerate(slot.copies)]
    for token, source, possible in [*sources, (AS_LAST, last_ids, ids != NULL)]:
        equal = unexplained & possible & (source == ids)
        offered = np.bincount(items[possible & (source != NULL)], minlength=count)
        found = np.bincount(items[equal], minlength=count)
        counts[:, token] = np.where(found >= _LEAST_EQUAL_SHARE * offered, found, 0)
        unexplained &= ~(equal & (counts[items, token] > 0))
    counts[:, NULL] = np.bincount(items[ids == NULL], minlength=count)

    textual = (ids != NULL) & ~numeric
    tokens = slot.first_text + np.searchsorted(slot.texts, ids[textual])
    np.add.at(counts, (items[textual], tokens), np.where(unexplained[textual], 1, _FALLBACK))
    drawn = np.bincount(items[numeric & unexplained], minlength=count) + _FALLBACK * rows
    starts, spans = np.full((count, BINS), len(values)), np.tile([len(values), 0], (count, 1))
    keys, shares = [np.zeros(0, np.int64)], [np.zeros(0)]
    for item, numbers in enumerate(binned):
        if numbers is not None:
            value_ids, totals = values.number_ids(numbers.values), np.bincount(numbers.bins, numbers.shares, BINS)
            counts[item, slot.first_bin : slot.first_text] = drawn[item] * totals
            starts[item] = np.append(value_ids, len(values))[np.searchsorted(numbers.bins, np.arange(BINS))]
            seen = np.concatenate([value_ids, ids[numeric & (items == item)]])
            spans[item] = seen.min(), seen.max()
            keys.append((item * BINS + numbers.bins) * len(values) + value_ids)
            shares.append(numbers.shares / totals[numbers.bins])
    certain = _certain_copies(row_ids[:, slot.copies], ids, items, count, values.first_number)
    return SlotArrays(counts.astype(np.float32), certain, starts, spans, np.concatenate(keys), np.concatenate(shares))


def _certain_copies(
    sources: NDArray[np.int64], ids: NDArray[np.int64], items: NDArray[np.int64], count: int, first_number: int
) -> NDArray[np.bool_]:
    """Where a column restates another, their caps can still set a few cells apart. Those are not to be learnt."""
    offered, equal = np.zeros((2, count, sources.shape[1]))
    np.add.at(offered, items, sources >= first_number)
    np.add.at(equal, items, (sources >= first_number) & (sources == ids[:, None]))
    restates = equal.sum(0) >= _RESTATING_SHARE * offered.sum(0)
    return (equal > 0) & (equal >= np.where(restates, 0.5, 1) * offered)
