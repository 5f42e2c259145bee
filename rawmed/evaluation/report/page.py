"""Filling the page's template."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from rawmed.cohort.store import Cohort
from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.report.charts import Plot, plot
from rawmed.evaluation.report.distributions import column_charts, item_charts, time_charts
from rawmed.evaluation.report.rendering import render
from rawmed.evaluation.report.timelines import timelines
from rawmed.evaluation.results import CorrelationGaps, CrossTiming, Metrics
from rawmed.runs.folder import Run
from rawmed.runs.outputs import generation_stamp
from rawmed.tables.manifest import Manifest

_WORST = 5
_MAX_MATRIX_COLUMNS = 16  # a wider matrix does not fit on paper, so its largest cells are listed
_LISTED_GAPS = 20


def render_page(run: Run, comparison: Comparison, metrics: Metrics) -> str:
    manifest, ours = Manifest.read(comparison.folder), own_manifest(run, comparison.folder)
    tables = comparison.layout.events if "fidelity" in metrics.groups else []
    scored = [column for column in metrics.columns if column.cde["synthetic"].value is not None]
    cleared = metrics.verdicts["safe"].outcome in ("passed", "inconclusive")
    cleared = cleared and not (manifest and manifest.contains_real_rows)
    return render(
        "page.html.jinja",
        metrics=metrics,
        manifest=ours,
        layout=comparison.layout,
        ledger=comparison.cohort.ledger,
        max_stays=comparison.spec.evaluate.max_stays,
        worst_columns=sorted(scored, key=lambda column: -(column.cde["synthetic"].value or 0))[:_WORST],
        worst_items=sorted(metrics.items, key=lambda item: -2 if item.distance is None else -item.distance)[:_WORST],
        distributions={
            t.name: (list(column_charts(comparison, t)), list(item_charts(comparison, t, metrics))) for t in tables
        },
        time_charts=list(time_charts(comparison)) if "temporal" in metrics.groups else [],
        cross_timing=[_response_chart(pair) for pair in metrics.cross_timing],
        timelines=timelines(comparison) if cleared else [],
        curves=list(training_curves(run)) if ours else [],
        largest_gaps={
            table: _find_largest_gaps(matrix)
            for table, matrix in metrics.correlations.items()
            if len(matrix.columns) > _MAX_MATRIX_COLUMNS
        },
        caps=list(_caps(comparison)),
    )


def own_manifest(run: Run, folder: Path) -> Manifest | None:
    """Only if the run's present model wrote the folder."""
    manifest = Manifest.read(folder)
    return manifest if manifest and manifest.stamp == generation_stamp(run) else None


def _find_largest_gaps(matrix: CorrelationGaps) -> list[tuple[float, str, str]]:
    pairs = combinations(enumerate(matrix.columns), 2)
    gaps = [(gap, left, right) for (i, left), (j, right) in pairs if (gap := matrix.gaps[i][j]) is not None]
    return sorted(gaps, key=lambda entry: -entry[0])[:_LISTED_GAPS]


def _response_chart(pair: CrossTiming) -> Plot:
    lines = {}
    for style, curves in (("", pair.after_abnormal), (" dashed", pair.after_other)):
        for side, chances in curves.items():
            shown = [(lag, chance) for lag, chance in zip(pair.lag_minutes, chances, strict=True) if chance is not None]
            lines[side + style] = [lag for lag, _ in shown], [chance for _, chance in shown]
    return plot(f"{pair.drug} after {pair.direction} {pair.lab}", lines)


def training_curves(run: Run) -> Iterator[Plot]:
    losses, valid = {"plain dashed": "train_loss"}, Cohort(run.folder("cohort")).ledger.splits["valid"]
    if valid.persons >= run.spec.privacy.min_persons:
        losses["plain"] = "valid_loss"
    for title, stamp in (("Event codec", run.stamp("codec")), ("Transformer", run.stamp("model"))):
        history = stamp.summary.get("history") if stamp else None
        if not history:
            continue
        steps = [point["step"] for point in history]
        lines = {style: (steps, [point[loss] for point in history]) for style, loss in losses.items()}
        yield plot(f"{title}: loss by step", lines, share=False)


def _caps(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for cap in pq.read_table(comparison.cohort.caps_path).to_pylist():
        label = comparison.labels.get(cap["table"], {}).get(cap["item"], cap["item"])
        yield cap | {"item": label or ""}
