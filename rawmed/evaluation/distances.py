"""Distances between two distributions, for many items and replicates at once."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import rel_entr

from rawmed.evaluation.figures import Floats, in_chunks, ratio
from rawmed.evaluation.partials import Aligned

WORST_KS, WORST_JS = 1.0, math.sqrt(math.log(2))


def distances(
    real: pa.Table, other: pa.Table, numeric: bool, weights: Floats, items: Sequence[str] | None = None
) -> Floats:
    """[items, replicates]: the KS statistic for numbers and the JS distance for categories.

    It is NaN where both sides are empty, infinite where just the other is, and minus infinite where just the real is.
    """
    if items is not None:
        real, other = (side.filter(pc.is_in(side["item"], pa.array(items, pa.string()))) for side in (real, other))
    aligned = Aligned([real, other], ["a"] if items is None else ["item", "a"])
    members, counts = aligned.items(items), [aligned.by_group(side) for side in (0, 1)]
    filled = np.flatnonzero(np.diff(members.indptr))
    starts = members.indices[members.indptr[filled]]
    order = np.argsort(starts)

    def statistic(chunk: Floats) -> Floats:
        p, q = (side @ chunk for side in counts)
        p_total, q_total = members @ p, members @ q
        both = (p_total > 0) & (q_total > 0)
        p, q = (side * (members.T @ ratio(both * 1.0, total, 0)) for side, total in ((p, p_total), (q, q_total)))
        if numeric:
            result = np.zeros(both.shape)
            if len(filled):
                # Each item's differences add up to zero, so one running sum serves all items.
                result[filled[order]] = np.maximum.reduceat(np.abs((p - q).cumsum(0)), starts[order])
        else:
            middle = (p + q) / 2
            result = np.sqrt((members @ (rel_entr(p, middle) + rel_entr(q, middle))).clip(0) / 2)
        return np.select([both, p_total > 0, q_total > 0], [result.clip(0, 1), np.inf, -np.inf], np.nan)

    return in_chunks(statistic, weights, aligned.size)


def worst_where_empty(values: Floats, numeric: bool) -> Floats:
    return np.where(np.isinf(values), WORST_KS if numeric else WORST_JS, values)
