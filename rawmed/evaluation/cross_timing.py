"""Cross-table timing: how the chance of a drug follows an earlier abnormal lab.

The labs are the items of the largest table with a numeric main value, and the drugs are the items of the others.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmed.evaluation.figures import Figure, Floats, mean_of, ratio, resampling_weights
from rawmed.evaluation.sample import Code, Readings, Sample
from rawmed.evaluation.suppression import count_persons, is_small_cell

_CANDIDATES, _PAIRS, _TAIL = 30, 10, 0.15
LAG_SHARES = (1 / 24, 1 / 12, 1 / 6, 1 / 3)  # of the window
_SCORED_LAG = 2


class Pair(NamedTuple):
    lab: Code
    high: bool
    threshold: float
    drug: Code


class Response(NamedTuple):
    """The chance of the drug within each lag."""

    after_abnormal: list[float | None]
    after_other: list[float | None]


class _Observations(NamedTuple):
    stays: NDArray[np.int64]
    values: Floats
    waits: Floats  # minutes from each lab result to the stay's next dose

    def abnormal(self, pair: Pair) -> NDArray[np.bool_]:
        return self.values > pair.threshold if pair.high else self.values < pair.threshold


def strongest_pairs(real: Sample, window: float, min_persons: int, showable: Callable[[Code], bool]) -> list[Pair]:
    """The pairs in which an abnormal result most clearly raises the chance of the drug in real stays."""
    readings = real.readings.where(np.isfinite(real.readings.minutes))
    labs = [code for code in readings.where(np.isfinite(readings.values)).commonest() if showable(code)]
    sizes = {table.name: len(rows) for table, rows in zip(real.tables, real.events, strict=True)}
    lab_table = max((code.table for code in labs), key=sizes.__getitem__, default=None)
    labs = [code for code in labs if code.table == lab_table][:_CANDIDATES]
    drugs = [code for code in readings.commonest() if code.table != lab_table and showable(code)][:_CANDIDATES]
    parts = {code: readings.of_codes([code]) for code in (*labs, *drugs)}
    ranked = []
    for lab in labs:
        for drug in drugs:
            seen = _observe(parts[lab], parts[drug])
            low, high = np.quantile(seen.values, [_TAIL, 1 - _TAIL])
            for pair in (Pair(lab, False, low, drug), Pair(lab, True, high, drug)):
                abnormal = seen.abnormal(pair)
                soon = seen.waits <= LAG_SHARES[_SCORED_LAG] * window
                if min(_persons(real, seen.stays[group & soon]) for group in (abnormal, ~abnormal)) >= min_persons:
                    # Results of one stay go together, so the evidence grows with the stays and not the results.
                    lift = soon[abnormal].mean() - soon[~abnormal].mean()
                    ranked.append((lift * np.sqrt(len(np.unique(seen.stays[abnormal])) / soon.mean()), pair))
    return [pair for strength, pair in sorted(ranked, key=lambda entry: -entry[0])[:_PAIRS] if strength > 0]


def responses(sample: Sample, pairs: list[Pair], window: float, min_persons: int) -> list[Response]:
    results = []
    for pair in pairs:
        seen = _observations(sample, pair)
        groups = seen.abnormal(pair), ~seen.abnormal(pair)
        curves = (compute_curve(seen.waits[g], sample.persons[seen.stays[g]], window, min_persons) for g in groups)
        results.append(Response(*curves))
    return results


def compute_curve(waits: Floats, persons: NDArray[np.int64], window: float, min_persons: int) -> list[float | None]:
    """The fraction of `waits` within each lag. It is None if its increase or its complement is of too few persons."""
    curve, previous_lag = list[float | None](), -np.inf
    for lag in np.multiply(LAG_SHARES, window):
        masks = (waits > previous_lag) & (waits <= lag), waits > lag
        if not len(waits) or any(is_small_cell(count_persons(persons[mask]), min_persons) for mask in masks):
            curve.append(None)
        else:
            curve.append(float(np.mean(waits <= lag)))
            previous_lag = lag
    return curve


def count_abnormal_persons(sample: Sample, pairs: list[Pair]) -> int:
    """The most persons that have an abnormal result of one pair."""
    observations = ((_observations(sample, pair), pair) for pair in pairs)
    return max((_persons(sample, seen.stays[seen.abnormal(pair)]) for seen, pair in observations), default=0)


def timing_gap(real: Sample, other: Sample, pairs: list[Pair], window: float, seed: int) -> Figure:
    """The mean difference in how much an abnormal result raises the chance of its drug."""
    gaps = np.abs(_lifts(real, pairs, window, seed) - _lifts(other, pairs, window, seed))
    return Figure.of(mean_of(list(gaps)), absent="no lab and drug in different tables go together in enough persons")


def _lifts(sample: Sample, pairs: list[Pair], window: float, seed: int) -> Floats:
    weights, lifts = resampling_weights(sample.persons, seed), []
    for pair in pairs:
        seen = _observations(sample, pair)
        soon, abnormal = seen.waits <= LAG_SHARES[_SCORED_LAG] * window, seen.abnormal(pair)
        totals = [
            np.bincount(seen.stays[group], minlength=len(sample)) @ weights
            for group in (abnormal & soon, abnormal, ~abnormal & soon, ~abnormal)
        ]
        lifts.append(np.nan_to_num(ratio(totals[0], totals[1]) - ratio(totals[2], totals[3])))
    return np.array(lifts)


def _observations(sample: Sample, pair: Pair) -> _Observations:
    labs, doses = (sample.readings.of_codes([code]) for code in (pair.lab, pair.drug))
    return _observe(*(own.where(np.isfinite(own.minutes)) for own in (labs, doses)))


def _observe(labs: Readings, doses: Readings) -> _Observations:
    labs = labs.where(np.isfinite(labs.values))
    # Complex numbers sort by their real part and then by their imaginary one: here by stay and then by time.
    following = np.searchsorted(doses.stays + 1j * doses.minutes, labs.stays + 1j * labs.minutes, side="right")
    stays, minutes = np.append(doses.stays, -1)[following], np.append(doses.minutes, np.inf)[following]
    return _Observations(labs.stays, labs.values, np.where(stays == labs.stays, minutes - labs.minutes, np.inf))


def _persons(sample: Sample, stays: NDArray[np.int64]) -> int:
    return count_persons(sample.persons[stays])
