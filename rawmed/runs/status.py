"""Where a run stands."""

from itertools import groupby
from typing import get_args

from rawmed.cluster.jobs import FAILED, STAGES, Job, jobs_of
from rawmed.evaluation.results import METRICS, METRICS_FORMAT, Group, Metrics
from rawmed.runs.folder import Run
from rawmed.runs.outputs import generation_stamp
from rawmed.runs.shards import shard_stays
from rawmed.runs.stages import Stage
from rawmed.storage.directories import compute_checksums
from rawmed.storage.formats import RUN_FORMAT
from rawmed.tables.manifest import MANIFEST_FORMAT, Manifest

Row = tuple[str, str, str]  # a name, its state and a detail
_EARLIER_RELEASE = "made by an earlier release; it does not pass the export check"


def stage_states(run: Run) -> list[Row]:
    """A row for each stage. Under one that is not done come its shards and its latest jobs."""
    states = [
        (_state(run, "cohort"), _detail(run, "cohort")),
        (_state(run, "codec"), _detail(run, "codec")),
        (_state(run, "model"), _detail(run, "model")),
        _generation(run),
        _evaluation(run),
    ]
    jobs, rows = jobs_of(run), list[Row]()
    for stage, (state, detail) in zip(STAGES, states, strict=True):
        rows.append((stage.replace("_", " "), state, detail))
        own = [job for job in jobs if job.stage == stage]
        if state != "done" or any(job.is_queued for job in own):
            rows += (_shards(run) if stage == "generate" else []) + _latest(own)
    return rows


def evaluation_is_current(run: Run) -> bool:
    metrics = Metrics.read(run.report)
    return metrics is not None and metrics.groups == list(get_args(Group)) and _evaluation(run)[0] == "done"


def _state(run: Run, stage: Stage) -> str:
    if run.stamp(stage):
        return "done"
    if stage != "cohort" and run.begun(stage, run.inputs(stage)):
        return "begun"
    return "out of date" if run.folder(stage).exists() else "not begun"


def _detail(run: Run, stage: Stage) -> str:
    if stamp := run.stamp(stage):
        return stamp.summary.get("text", "")
    active = run.stages.get_active(stage)
    if active is None:
        return ""
    explanation = active.stamp.explain_mismatch(stage, run.spec)
    if stage == "cohort" and active.stamp.format < RUN_FORMAT:
        explanation += "\nThe next train or generate refits the run from private/real, without the source data."
    return explanation


def _generation(run: Run) -> tuple[str, str]:
    manifest = Manifest.read(run.synthetic)
    if manifest and manifest.stamp == generation_stamp(run):
        return "done", f"{manifest.stays:,} stays; kernels: {manifest.kernels}"
    if shards := _finished_shards(run):
        return "begun", f"{len(shards):,} shards finished"
    if manifest is None:
        return "not begun", ""
    return "out of date", _EARLIER_RELEASE if manifest.format < MANIFEST_FORMAT else "made by another model or settings"


def _finished_shards(run: Run) -> set[int]:
    """Of the latest request."""
    requests = run.shards.glob(f"{generation_stamp(run)}-*")
    latest = max(requests, key=lambda directory: directory.stat().st_mtime, default=None)
    names = (shard.name.partition("-")[0] for shard in (latest.glob("[0-9]*") if latest else ()))
    return {int(name) // shard_stays(run) for name in names}


def _shards(run: Run) -> list[Row]:
    """Runs of shards in one state, up to the last that is finished."""
    finished, rows = _finished_shards(run), []
    for done, group in groupby(range(max(finished, default=-1) + 1), finished.__contains__):
        first, *others = (number + 1 for number in group)
        rows.append(
            (f"  shards {first}-{others[-1]}" if others else f"  shard {first}", "done" if done else "missing", "")
        )
    return rows


def _latest(jobs: list[Job]) -> list[Row]:
    last = jobs[-1].id.partition("_")[0] if jobs else None
    return [
        (f"  job {job.id}", job.state, "\n".join([str(job.log), *job.last_lines()]) if job.state == FAILED else "")
        for job in jobs
        if job.is_queued or job.id.partition("_")[0] == last
    ]


def _evaluation(run: Run) -> tuple[str, str]:
    metrics = Metrics.read(run.report)
    if not (run.report / METRICS).exists():
        return "not begun", ""
    if metrics is None or metrics.format < METRICS_FORMAT:
        return "out of date", _EARLIER_RELEASE
    scored_checksums, checksums = metrics.checksums.values(), compute_checksums(run.synthetic).values()
    if sorted(scored_checksums) != sorted(checksums) or metrics.cohort != run.get_digest("cohort"):
        return "out of date", "the report is of other data"
    return "done", "; ".join(f"{question}: {verdict.outcome}" for question, verdict in metrics.verdicts.items())
