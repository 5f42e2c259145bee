"""A measured figure with its interval, and the resampling behind the intervals."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

GROUPS = 32  # stays are dealt into this many groups, which the mergeable statistics keep apart
REPLICATES = 64
Floats = NDArray[np.float64]


class Figure(BaseModel):
    """`low` and `high` bound a 95% interval. A figure that cannot be given has no value, and a note that says why."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    note: str | None = None

    @classmethod
    def of(cls, replicates: Floats, bounds: tuple[float, float] = (0, 1), absent: str = "nothing to compare") -> Self:
        """The first replicate is the estimate itself.

        Resampling pushes a distance up, so the interval is the estimate plus or minus 1.96 standard errors.
        """
        value, others = float(replicates[0]), replicates[1:][np.isfinite(replicates[1:])]
        if not np.isfinite(value):
            return cls(note=absent)
        if len(others) < 2:
            return cls(value=value)
        margin = 1.96 * float(others.std(ddof=1))
        return cls(value=value, low=max(bounds[0], value - margin), high=min(bounds[1], value + margin))


Figures = dict[str, dict[str, Figure]]  # metric -> whose stays were scored -> figure


def resampling_weights(units: NDArray[np.int64], seed: int) -> Floats:
    """[entries, 1 + REPLICATES]: all ones, and then how often each entry's unit is drawn in each replicate."""
    distinct, index = np.unique(units, return_inverse=True)
    count = max(len(distinct), 1)
    drawn = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), REPLICATES).T
    return np.hstack([np.ones((count, 1)), drawn])[index]


def group_weights(seed: int) -> Floats:
    return resampling_weights(np.arange(GROUPS), seed)


def in_chunks(statistic: Callable[[Floats], Floats], weights: Floats, rows: int) -> Floats:
    """Apply a statistic to a few replicates at a time, so that memory stays bounded."""
    step = max(1, 2_000_000 // max(rows, 1))
    return np.hstack([statistic(weights[:, start : start + step]) for start in range(0, weights.shape[1], step)])


def ratio(numerator: Floats, denominator: NDArray[np.number], otherwise: float = np.nan) -> Floats:
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.full(shape, otherwise, np.float64), where=denominator > 0)


def mean_of(rows: list[Floats] | Floats) -> Floats:
    """The mean over rows, replicate by replicate, of those that are not NaN."""
    stacked = np.reshape(rows, (len(rows), 1 + REPLICATES))
    return ratio(np.nansum(stacked, 0), np.isfinite(stacked).sum(0))


def auroc(scores: Floats, positive: NDArray[np.bool_], weights: Floats) -> Floats:
    """For each column of weights, the chance that a positive outranks a negative; ties count half."""
    values, level = np.unique(scores, return_inverse=True)
    totals = np.zeros((2, len(values), weights.shape[1]))
    np.add.at(totals, (positive.astype(np.int64), level), weights)
    negatives, positives = totals
    return ratio((positives * (negatives.cumsum(0) - negatives / 2)).sum(0), positives.sum(0) * negatives.sum(0))
