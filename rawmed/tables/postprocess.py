"""From sampled stays to rows that may be written: the patient-level half of the paper's Algorithm 1."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmed.codecs.events import EVENT, DecodedEvents
from rawmed.codecs.verdict import Verdict
from rawmed.cohort.layout import MINUTE, STAY, Layout
from rawmed.tables.copies import CopyFilter


class Accepted(NamedTuple):
    stays: NDArray[np.int64]
    events: list[pa.Table]  # for each table: stay, minute and cells as text
    counts: Counter[str]


def postprocess(
    decoded: DecodedEvents,
    stays: NDArray[np.int64],
    drawn: NDArray[np.int64],
    layout: Layout,
    copies: CopyFilter | None,
    min_events: int,
) -> Accepted:
    """`stays` gives each decoded event's stay, one of those `drawn`; a stay's events are together and in order."""
    minutes = np.zeros(len(stays))
    for rows in decoded.tables:
        minutes[rows[EVENT].to_numpy()] = rows[MINUTE].to_numpy()
    timely = _before_first_fault(stays, minutes, layout.window)
    invalid = np.unique(stays[decoded.verdicts == Verdict.INVALID])
    lengths = np.bincount(np.searchsorted(drawn, stays[timely]), minlength=len(drawn))
    sound = np.setdiff1d(drawn[lengths >= min_events], invalid)
    copied = copies.copies(_rows_of(decoded, stays, timely & np.isin(stays, sound))) if copies else sound[:0]
    accepted = np.setdiff1d(sound, copied)
    written = timely & np.isin(stays, accepted)
    counts = Counter(
        stays_too_short=len(drawn) - len(invalid) - len(sound),
        stays_copied=len(copied),
        events_out_of_order=int((~timely).sum()),
        events_written=int(written.sum()),
        events_repaired=int((decoded.verdicts[written] == Verdict.REPAIRED).sum()),
    )
    return Accepted(accepted, _rows_of(decoded, stays, written), counts)


def _before_first_fault(
    stays: NDArray[np.int64], minutes: NDArray[np.float64], window: tuple[float, float]
) -> NDArray[np.bool_]:
    """A stay ends before a time that goes back or leaves the window. Only times written as text can do so."""
    starts = np.diff(stays, prepend=-1) != 0
    faults = (minutes < window[0]) | (minutes > window[1]) | ((np.diff(minutes, prepend=0) < 0) & ~starts)
    so_far = faults.cumsum()
    return so_far == (so_far - faults)[starts][starts.cumsum() - 1]


def _rows_of(decoded: DecodedEvents, stays: NDArray[np.int64], chosen: NDArray[np.bool_]) -> list[pa.Table]:
    tables = [rows.filter(chosen[rows[EVENT].to_numpy()]) for rows in decoded.tables]
    return [rows.append_column(STAY, pa.array(stays[rows[EVENT].to_numpy()])).drop_columns(EVENT) for rows in tables]
