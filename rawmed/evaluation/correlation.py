"""PCC and I-PCC: Pearson's r, the correlation ratio and Theil's U, from pairwise-complete sums."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
from scipy.special import xlogy

from rawmed.cohort.layout import Column, Table
from rawmed.evaluation.figures import Floats, in_chunks, ratio
from rawmed.evaluation.partials import Aligned, Statistics

_CONSTANT = 1e-11  # a spread this small beside the sum of squares is rounding


def correlations(
    statistics: Statistics, table: Table, columns: list[Column], weights: Floats, items: Sequence[str] | None = None
) -> Floats:
    """[pairs, items, replicates], for the upper triangle with its diagonal. What is undefined counts as 0."""
    results = []
    for first, second in combinations_with_replacement(columns, 2):
        measure = _pearson if second.scored_as_number else _correlation_ratio if first.scored_as_number else _theils_u
        results.append(measure(statistics["pair", table.name, first.name, second.name], weights, items))
    return np.stack(results)


def mean_difference(real: Floats, other: Floats, size: int) -> Floats:
    """[items, replicates]: the mean absolute difference over all cells of the mirrored matrices."""
    rows, columns = np.triu_indices(size)
    return np.tensordot(np.where(rows == columns, 1, 2), np.abs(real - other), 1) / size**2


def as_matrix(triangle: Floats, size: int) -> Floats:
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = triangle
    return matrix + np.triu(matrix, 1).T


def _spread(n: Floats, x: Floats, xx: Floats) -> Floats:
    spread = xx - ratio(x * x, n, 0)
    return np.where(spread > _CONSTANT * xx, spread, 0)


def _keys(items: Sequence[str] | None, *cells: str) -> list[str]:
    return [*cells] if items is None and cells else ["item", *cells]


def _pearson(sums: pa.Table, weights: Floats, items: Sequence[str] | None) -> Floats:
    aligned = Aligned([sums], _keys(items))
    members = aligned.items(items)
    n, x, y, xx, yy, xy = (members @ aligned.by_group(0, name) @ weights for name in ("n", "x", "y", "xx", "yy", "xy"))
    return ratio(xy - ratio(x * y, n, 0), np.sqrt(_spread(n, x, xx) * _spread(n, y, yy)), 0).clip(-1, 1)


def _correlation_ratio(sums: pa.Table, weights: Floats, items: Sequence[str] | None) -> Floats:
    aligned = Aligned([sums], _keys(items, "b"))
    members, matrices = aligned.items(items), [aligned.by_group(0, name) for name in ("n", "x", "xx")]

    def statistic(chunk: Floats) -> Floats:
        n, x, xx = (matrix @ chunk for matrix in matrices)
        between = members @ ratio(x * x, n, 0) - ratio((members @ x) ** 2, members @ n, 0)
        between = np.where(between > _CONSTANT * 1e-3 * (members @ xx), between, 0)
        return np.sqrt(ratio(between, _spread(members @ n, members @ x, members @ xx), 0).clip(0, 1))

    return in_chunks(statistic, weights, aligned.size)


def _theils_u(sums: pa.Table, weights: Floats, items: Sequence[str] | None) -> Floats:
    """How much of the first column the second one explains; 1 where the first is constant."""
    first, second, joint = (_entropy(sums, weights, items, *cells) for cells in ("a", "b", "ab"))
    return np.where(np.isnan(first), 0, ratio(first + second - joint, np.where(first > 1e-12, first, 0), 1)).clip(0, 1)


def _entropy(sums: pa.Table, weights: Floats, items: Sequence[str] | None, *cells: str) -> Floats:
    aligned = Aligned([sums], _keys(items, *cells))
    members, matrix = aligned.items(items), aligned.by_group(0)

    def statistic(chunk: Floats) -> Floats:
        counts = matrix @ chunk
        total = members @ counts
        return ratio(xlogy(total, total) - members @ xlogy(counts, counts), total)

    return in_chunks(statistic, weights, aligned.size)
