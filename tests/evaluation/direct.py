"""The mergeable statistics of two folders, with no run around them. The benchmark times this."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rawmed.cohort.sql import scratch_database
from rawmed.cohort.table_loader import TableLoader
from rawmed.evaluation.fidelity import FidelityScorer
from rawmed.evaluation.figures import group_weights
from rawmed.evaluation.partials import statistics_of
from rawmed.evaluation.sides import real_side, synthetic_side
from rawmed.evaluation.temporal import temporal_figures
from rawmed.spec.tables import Reading


def figures(real_folder, other_folder, layout, parts=None):
    with TemporaryDirectory() as name, scratch_database(Path(name)) as db:
        real = statistics_of(real_side(db, layout, [real_folder], Path(name) / "real", parts))
        other = statistics_of(
            synthetic_side(TableLoader(db, other_folder, Reading(), {}), layout, Path(name) / "other", parts)
        )
    weights = group_weights(0)
    return FidelityScorer(layout.events, real, weights).score(other).figures | temporal_figures(real, other, weights)
