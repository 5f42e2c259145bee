"""Single-table fidelity: CDE, I-CDE, PCC, I-PCC, null rates, item coverage and the feature count."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from rawmed.cohort.layout import Column, Table
from rawmed.evaluation.correlation import as_matrix, correlations, mean_difference
from rawmed.evaluation.distances import distances, worst_where_empty
from rawmed.evaluation.figures import Figure, Floats, mean_of, ratio
from rawmed.evaluation.partials import Aligned, Statistics, matrix_order, rows_by_item

_ITEM_SHARE = 0.001  # of a table's real rows, below which an item is left out of I-CDE
_ITEM_ROWS = 100  # on both sides, below which an item is left out of I-PCC
_METRICS = ("cde", "icde", "icde_strict", "pcc", "ipcc", "null_rate_gap", "item_coverage")


@dataclass
class ColumnScore:
    table: str
    column: str
    cde: Figure
    icde: Figure
    real_null_rate: float | None
    null_rate: float | None


@dataclass
class Fidelity:
    figures: dict[str, Figure] = field(default_factory=dict)
    columns: list[ColumnScore] = field(default_factory=list)
    # (table, item) -> column -> distance; None if the item is missing
    items: dict[tuple[str, str], dict[str, float] | None] = field(default_factory=dict)
    common_items: dict[str, list[str]] = field(default_factory=dict)  # by table: the items of I-CDE
    correlated_items: dict[str, list[str]] = field(default_factory=dict)  # by table: the items of I-PCC
    correlation_gaps: dict[str, tuple[list[str], Floats]] = field(default_factory=dict)


class FidelityScorer:
    """Scores any side against the real one. The `unscored` (table, column) pairs are left out."""

    def __init__(
        self, tables: list[Table], real: Statistics, weights: Floats, unscored: Collection[tuple[str, str]] = ()
    ):
        self._tables, self._real, self._weights, self._unscored = tables, real, weights, unscored

    def score(self, other: Statistics) -> Fidelity:
        result, parts = Fidelity(), defaultdict[str, list[Floats]](list)
        for table in self._tables:
            columns = [c for c in matrix_order(table) if (table.name, c.name) not in self._unscored]
            real_rows, other_rows = rows_by_item(self._real, table), rows_by_item(other, table)
            least = _ITEM_SHARE * sum(real_rows.values())
            items = [item for item, rows in real_rows.items() if item is not None and rows >= least]
            by_item = [self._score_column(other, table, column, items, result, parts) for column in columns]
            result.common_items[table.name] = items
            for item, row in zip(items, np.reshape(by_item, (len(columns), len(items))).T, strict=True):
                by_column = {c.name: float(value) for c, value in zip(columns, row, strict=True) if np.isfinite(value)}
                result.items[table.name, item] = by_column if item in other_rows else None
            present = Aligned([other["rows", table.name]], ["item"])
            parts["item_coverage"] += list((present.items(items) @ present.by_group(0) @ self._weights > 0) * 1.0)
            if columns and (real_rows or other_rows):
                common = [i for i, rows in real_rows.items() if i and min(rows, other_rows.get(i, 0)) >= _ITEM_ROWS]
                self._score_pairs(other, table, columns, common, result, parts)
        result.figures = {name: Figure.of(mean_of(parts[name])) for name in _METRICS}
        result.figures["feature_count"] = self.feature_count(other)
        return result

    def feature_count(self, statistics: Statistics) -> Figure:
        """Appendix A: each seen combination of categories is a feature, and so is each numeric column within it."""
        total = 0
        for table in self._tables:
            combinations = statistics["combinations", table.name].drop_columns(["group", "n"])
            seen = len(combinations.group_by(combinations.column_names).aggregate([]))
            total += seen * (1 + sum(column.scored_as_number for column in table.generated))
        return Figure(value=total)

    def _score_column(
        self,
        other: Statistics,
        table: Table,
        column: Column,
        items: list[str],
        result: Fidelity,
        parts: dict[str, list[Floats]],
    ) -> Floats:
        """Returns the distance for each item."""
        key, numeric = ("values", table.name, column.name), column.scored_as_number
        overall = distances(self._real[key], other[key], numeric, self._weights)[0]
        by_item = np.full((len(items), self._weights.shape[1]), np.nan)
        if items and column.name != table.item and not column.per_stay:
            by_item = distances(self._real[key], other[key], numeric, self._weights, items)
        # As in the paper, an item that one side lacks is skipped; but lacking every item is the worst result.
        skipping = mean_of(np.where(np.isinf(by_item), np.nan, by_item))
        strict = mean_of(worst_where_empty(np.where(by_item < 0, np.nan, by_item), numeric))
        icde, cde = np.where(np.isnan(skipping), strict, skipping), worst_where_empty(overall, numeric)
        real_nulls, nulls = (self._null_rate(side, table, column) for side in (self._real, other))
        gap = np.where(np.isnan(nulls) != np.isnan(real_nulls), 1, np.abs(real_nulls - nulls))
        for name, replicates in (("cde", cde), ("icde", icde), ("icde_strict", strict), ("null_rate_gap", gap)):
            parts[name].append(replicates)
        rates = (Figure.of(rate).value for rate in (real_nulls, nulls))
        result.columns.append(ColumnScore(table.name, column.name, Figure.of(cde), Figure.of(icde), *rates))
        return by_item[:, 0]

    def _null_rate(self, side: Statistics, table: Table, column: Column) -> Floats:
        keys = ("values", table.name, column.name), ("rows", table.name)
        filled, rows = (_total(side, key, self._weights) for key in keys)
        return 1 - ratio(filled, rows)

    def _score_pairs(
        self,
        other: Statistics,
        table: Table,
        columns: list[Column],
        items: list[str],
        result: Fidelity,
        parts: dict[str, list[Floats]],
    ) -> None:
        size = len(columns)
        real, theirs = (correlations(side, table, columns, self._weights) for side in (self._real, other))
        one_is_empty = not (len(self._real["rows", table.name]) and len(other["rows", table.name]))
        parts["pcc"].append(np.ones(real.shape[2]) if one_is_empty else mean_difference(real, theirs, size)[0])
        result.correlation_gaps[table.name] = [c.name for c in columns], as_matrix(np.abs(real - theirs)[:, 0, 0], size)
        if items:
            result.correlated_items[table.name] = items
            real, theirs = (correlations(side, table, columns, self._weights, items) for side in (self._real, other))
            parts["ipcc"].append(mean_difference(real, theirs, size).mean(0))
        elif one_is_empty and table.item:
            parts["ipcc"].append(parts["pcc"][-1])


def _total(side: Statistics, key: tuple[str, ...], weights: Floats) -> Floats:
    return np.bincount(side[key]["group"].to_numpy(), side[key]["n"].to_numpy(), len(weights)) @ weights
