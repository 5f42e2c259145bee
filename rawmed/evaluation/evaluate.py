"""The `evaluate` stage."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rawmed.cluster.tasks import dask_cluster
from rawmed.cohort.sql import scratch_database
from rawmed.errors import RawmedError
from rawmed.evaluation import groups
from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.privacy import evaluate_privacy
from rawmed.evaluation.provenance import apply_provenance
from rawmed.evaluation.report.approval import build_approval_summary
from rawmed.evaluation.report.page import own_manifest, render_page
from rawmed.evaluation.results import METRICS, PAGE, Metrics
from rawmed.evaluation.suppression import suppress_held_out
from rawmed.evaluation.verdicts import verdicts
from rawmed.runs.folder import Run
from rawmed.storage.outputs import publish_output
from rawmed.terminal import progress

_GROUPS = {
    "fidelity": groups.fidelity,
    "temporal": groups.temporal,
    "utility": groups.utility,
    "privacy": evaluate_privacy,
}


def evaluate_tables(run: Run, synthetic: Path, metrics: Metrics, target: Path, parts: int | None = None) -> None:
    """Fill in `metrics`, which so far says only what to score, and write the report to `target`."""
    with scratch_database(run.scratch) as db, TemporaryDirectory(dir=run.scratch) as scratch, dask_cluster(run):
        comparison = Comparison(db, run, synthetic, Path(scratch), parts)
        if not comparison.sides["synthetic"].stays:
            raise RawmedError(
                f"The table {comparison.layout.stays.name} in {synthetic} has no rows. Generate stays first."
            )
        metrics.stays = {name: side.stays for name, side in comparison.sides.items()}
        metrics.held_out_persons = len(np.unique(comparison.sides["held_out"].persons))
        metrics.differences = comparison.sides["synthetic"].differences
        with progress("evaluation") as report:
            for done, group in enumerate(metrics.groups):
                report(done, len(metrics.groups), group)
                _GROUPS[group](comparison, metrics)
            report(len(metrics.groups), len(metrics.groups), "")
        metrics.verdicts = verdicts(metrics)
        apply_provenance(metrics)
        suppress_held_out(metrics)
        metrics.approval_summary = build_approval_summary(
            metrics, own_manifest(run, synthetic), comparison.cohort.ledger, comparison.layout, run.spec.privacy
        )
        page = render_page(run, comparison, metrics)
    write_report(run, metrics, page, target)


def write_report(run: Run, metrics: Metrics, page: str, target: Path) -> None:
    metrics.summary = {
        name: sides["synthetic"].value for name, sides in metrics.figures.items() if "synthetic" in sides
    }
    with publish_output(run, target, "report") as folder:
        (folder / METRICS).write_text(metrics.model_dump_json(indent=1), encoding="utf-8")
        (folder / PAGE).write_text(page, encoding="utf-8")
