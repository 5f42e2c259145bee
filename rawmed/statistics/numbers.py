"""The range and the distribution of one series of numbers, such as the values of one lab test.

Both depend only on groups of persons. A number that few persons have gets no more probability than its neighbours,
so its frequency in the output does not show whether its holder was in the source.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from rawmed.spec.settings import Privacy

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]

_STEPS = [float(f"{digit}e{power}") for power in range(9, -8, -1) for digit in (5, 1)]
_ON_STEP_FRACTION = 0.7
_MAX_CODE_COUNT = 5
_GAP_IQR_MULTIPLE, _GAP_RATIO = 3, 5
_POINT_COUNT = 1024
_MIN_DEGREE, _MAX_DEGREE = 3, 24  # each degree of freedom adds to what the output says about its persons
_RIDGE = 0.3
_MIN_PROBABILITY = 1e-7  # a smaller one would be lost in a cumulative sum


class NumberRange(NamedTuple):
    """Numbers from `start` to `stop` are clipped to `low` and `high`. A number in no range is suppressed."""

    start: float
    stop: float
    low: float
    high: float


class Distribution(NamedTuple):
    values: Floats  # ascending
    probabilities: Floats


class _Series(NamedTuple):
    """Distinct (number, person) pairs, sorted by number."""

    numbers: Floats
    persons: Integers
    row_counts: Floats

    def select(self, index: slice | NDArray[np.bool_]) -> "_Series":
        return _Series(self.numbers[index], self.persons[index], self.row_counts[index])

    def count_persons(self) -> int:
        return len(np.unique(self.persons))


def find_ranges(numbers: Floats, persons: Integers, privacy: Privacy, is_time: bool = False) -> list[NumberRange]:
    """Top-code each cluster of the series at the extremes that `min_persons` persons reach.

    Moving a number across a wide gap, or from one code to another, would change its meaning, so such numbers get no
    range. A time is always top-coded, since a null would mean that the event did not happen.
    """
    series = _build_series(numbers, persons)
    is_code = not is_time and len(np.unique(numbers)) <= _MAX_CODE_COUNT and (numbers % 1 == 0).all()
    clusters = [series] if is_time else _split_at_gaps(series)
    threshold = privacy.category_threshold if is_time else privacy.number_threshold
    ranges = []
    for cluster in clusters:
        if is_code or cluster.count_persons() < threshold:
            # A dose or a code that enough persons share is a category.
            values, person_counts = np.unique(cluster.numbers, return_counts=True)
            ranges += [NumberRange(*[value] * 4) for value in values[person_counts >= privacy.category_threshold]]
            continue
        low = -_find_upper_cap(-cluster.numbers[::-1], cluster.persons[::-1], privacy.min_persons)
        high = _find_upper_cap(cluster.numbers, cluster.persons, privacy.min_persons)
        ranges.append(NumberRange(cluster.numbers[0], cluster.numbers[-1], min(low, high) + 0.0, max(low, high) + 0.0))
    return ranges


def fit_distribution(numbers: Floats, persons: Integers, privacy: Privacy) -> Distribution:
    """The distribution of top-coded `numbers`.

    A value keeps its own probability if `number_threshold` persons have it, or if the series is a set of shared
    codes. The other rows follow a smooth density with few parameters.
    """
    series = _build_series(numbers, persons)
    values, index, person_counts = np.unique(series.numbers, return_inverse=True, return_counts=True)
    is_exact = (person_counts >= privacy.number_threshold) | (person_counts.min() >= privacy.min_persons)
    points, weights = [values[is_exact]], [np.bincount(index, series.row_counts)[is_exact]]
    for cluster in [] if is_exact.all() else _split_at_gaps(series):
        rare = cluster.select(~np.isin(cluster.numbers, points[0]))
        if len(rare.numbers):
            grid = _build_grid(cluster.numbers[0], cluster.numbers[-1], _find_step(rare))
            group_count = rare.count_persons() / privacy.number_threshold
            degree = min(_MAX_DEGREE, _MIN_DEGREE + int(group_count**0.5 / 2))
            density = _fit_density(rare, grid, points[0], degree)
            points.append(density.values)
            weights.append(density.probabilities * rare.row_counts.sum())
    values, index = np.unique(np.concatenate(points), return_inverse=True)
    return Distribution(values, np.bincount(index, np.concatenate(weights)) / len(numbers))


def resample_numbers(numbers: Floats, persons: Integers, privacy: Privacy) -> Floats:
    """Replace each person's rare numbers with the quantiles of the same rank in the fitted distribution."""
    distribution = fit_distribution(numbers, persons, privacy)
    pairs, pair_index, row_counts = np.unique(numbers + 1j * persons, return_inverse=True, return_counts=True)
    ranks = (row_counts.cumsum() - row_counts / 2) / len(numbers)
    quantiles = distribution.values[np.searchsorted(distribution.probabilities.cumsum()[:-1], ranks)]
    _, value_index, person_counts = np.unique(pairs.real, return_inverse=True, return_counts=True)
    return np.where(person_counts[value_index] >= privacy.number_threshold, pairs.real, quantiles)[pair_index]


def _build_series(numbers: Floats, persons: Integers) -> _Series:
    pairs, row_counts = np.unique(numbers + 1j * persons, return_counts=True)  # sorted by the real part first
    return _Series(pairs.real, pairs.imag.astype(np.int64), row_counts.astype(np.float64))


def _split_at_gaps(series: _Series) -> list[_Series]:
    """A gap is wide if the numbers double across it and it is large against their spread, or if they quintuple."""
    numbers, gaps = series.numbers, np.diff(series.numbers)
    lowest, lower, upper, highest = numbers[(np.array([0.1, 0.25, 0.75, 0.9]) * len(numbers)).astype(int)]
    is_wide = gaps > np.minimum(np.abs(numbers[:-1]), np.abs(numbers[1:]))
    is_wide &= gaps > min(_GAP_IQR_MULTIPLE * (upper - lower), 0.75 * (highest - lowest))
    is_wide |= (numbers[:-1] > 0) & (numbers[1:] > _GAP_RATIO * numbers[:-1])
    is_wide &= gaps > 1.5 * _find_step(series)
    bounds = [0, *(np.flatnonzero(is_wide) + 1), len(numbers)]
    return [series.select(slice(start, stop)) for start, stop in pairwise(bounds)]


def _find_upper_cap(numbers: Floats, persons: Integers, min_persons: int) -> float:
    """A value that `min_persons` persons reach: a shared one, or else a round one below the last person's."""
    last_indices = np.unique(persons[::-1], return_index=True)[1]
    maxima = np.sort(numbers[::-1][last_indices])[::-1]
    cap = float(maxima[min_persons - 1])
    lower_values = numbers[numbers < cap]
    if (numbers == cap).sum() >= min_persons or not len(lower_values):
        return cap
    rounded = (round(np.floor(round(cap / step, 6)) * step, 9) for step in _STEPS)
    return next((value for value in rounded if lower_values[-1] <= value <= cap), cap)


def _find_step(series: _Series) -> float:
    """The coarsest precision of most persons' numbers."""
    numbers = series.numbers[series.numbers != 0]
    person_index = np.unique(series.persons[series.numbers != 0], return_inverse=True)[1]
    weights = 1 / np.bincount(person_index)[person_index]
    for step in (step for step in _STEPS if step <= np.abs(numbers).max(initial=0)):
        is_multiple = np.abs(numbers - np.round(numbers / step) * step) <= 1e-9 * np.abs(numbers)
        if np.average(is_multiple, weights=weights) >= _ON_STEP_FRACTION:
            return step
    return _STEPS[-1]


def _fit_density(rare: _Series, grid: Floats, exact_values: Floats, degree: int) -> Distribution:
    """The log-polynomial density on `grid` that makes the `rare` numbers most likely. It skips `exact_values`."""
    is_free = ~np.isin(grid, exact_values)
    if is_free.sum() < 2:
        return Distribution(grid, np.full(len(grid), 1 / len(grid)))
    positions = _compress_tails(grid, grid[0], grid[-1])
    log_widths = np.log(np.gradient(positions))[is_free]
    basis = legvander(positions[is_free], degree)[:, 1:]
    observed = legvander(_compress_tails(rare.numbers.clip(grid[0], grid[-1]), grid[0], grid[-1]), degree)[:, 1:]
    target, ridge = np.average(observed, 0, rare.row_counts), _RIDGE / rare.count_persons()

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        logits = basis @ coefficients + log_widths
        log_total = np.logaddexp.reduce(logits)
        loss = log_total - target @ coefficients + ridge * coefficients @ coefficients / 2
        return loss, np.exp(logits - log_total) @ basis - target + ridge * coefficients

    coefficients = minimize(compute_loss, np.zeros(degree), method="L-BFGS-B", jac=True).x
    probabilities = softmax(basis @ coefficients + log_widths)
    is_kept = probabilities > _MIN_PROBABILITY
    return Distribution(grid[is_free][is_kept], probabilities[is_kept] / probabilities[is_kept].sum())


def _compress_tails(numbers: Floats, low: float, high: float) -> Floats:
    """Map `low` to -1 and `high` to 1, on a logarithmic scale away from zero."""
    scale = low if low > 0 else max(abs(low), abs(high)) / 50
    first, last = np.arcsinh([low / scale, high / scale])
    return 2 * (np.arcsinh(numbers / scale) - first) / (last - first) - 1


def _build_grid(low: float, high: float, step: float) -> Floats:
    """The multiples of `step` from `low` to `high`, thinned evenly on the compressed scale if they are many."""
    first, last = np.ceil(round(low / step, 6)), np.floor(round(high / step, 6))
    if first >= last:
        return np.array([np.clip(round(first * step, 9), low, high) + 0.0])
    multiples = np.linspace(first, last, 64 * _POINT_COUNT if last - first > _POINT_COUNT else int(last - first) + 1)
    if len(multiples) > _POINT_COUNT + 1:
        multiples = np.interp(np.linspace(-1, 1, _POINT_COUNT), _compress_tails(multiples, first, last), multiples)
    return (np.unique(multiples.round()) * step).round(9) + 0.0
