"""Time gaps, absolute times and event counts."""

from collections import defaultdict

import numpy as np

from rawmed.evaluation.distances import distances, worst_where_empty
from rawmed.evaluation.figures import Figure, Floats
from rawmed.evaluation.partials import Statistics, time_observations
from rawmed.evaluation.sides import Side


def temporal_figures(real: Statistics, other: Statistics, weights: Floats) -> dict[str, Figure]:
    return {
        key[1]: Figure.of(
            worst_where_empty(distances(real[key], other[key], True, weights)[0], True), absent="no times"
        )
        for key in real
        if key[0] == "time"
    }


def count_timed_persons(side: Side, min_persons: int) -> dict[str, int]:
    """By temporal metric, the persons with an observation. Counting stops once every count reaches `min_persons`."""
    persons = defaultdict[str, set[int]](set)
    for part in range(side.parts):
        events = [side.read(table, part, encoded=True) for table in side.tables]
        for name, (stays, _) in time_observations(events, np.arange(part, side.stays, side.parts)).items():
            persons[name].update(np.unique(side.persons[stays]).tolist())
        if min(map(len, persons.values())) >= min_persons:
            break
    return {name: len(indices) for name, indices in persons.items()}
