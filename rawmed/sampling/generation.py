"""The `generate` stage: write the missing shards, then join them into the synthetic folder."""

from collections import Counter
from importlib.metadata import version
from pathlib import Path

from rawmed import terminal
from rawmed.cluster.tasks import dask_cluster, run_in_processes
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.hardware import usable_cores
from rawmed.runs.atomic import remove
from rawmed.runs.folder import Run
from rawmed.runs.locks import held
from rawmed.runs.outputs import generation_stamp, is_generated
from rawmed.runs.shards import Part, checked_receipt, get_shard_directory, shard_path, shard_ranges, shard_stays
from rawmed.runs.stages import digest_of, file_digest
from rawmed.sampling.conditions import redact_conditions
from rawmed.sampling.job import SamplingPlan, ShardJob
from rawmed.sampling.request import Conditions
from rawmed.sampling.shards import release_model, worker_for, write_shard
from rawmed.spec import with_overrides
from rawmed.storage.directories import compute_checksums
from rawmed.storage.outputs import load_records, publish_output, remove_report
from rawmed.tables.manifest import MANIFEST, REAL_ROWS_NOTICE, Manifest, Rates
from rawmed.tables.writers import Format
from rawmed.training.plan import PLAN, planned, read_plan

_WORKERS_ON_A_GPU = 4  # while one samples, the others postprocess
_JOINED = "joined"  # marks the shards of a request whose output was written
# The `generate.` settings that decide which persons are drawn. The others divide the work, or concern reports.
_SAMPLING_SETTINGS = {"top_k", "top_p", "temperature", "schema_decoding", "redraws"}


def generate_stays(
    run: Run,
    stays: int,
    conditions: Conditions,
    target: Path,
    file_format: Format,
    workers: int | None,
    part: Part | None,
) -> Manifest | None:
    """Of the parts of a job array, the last to finish joins the shards. The others return nothing."""
    compute = Compute.choose(run.spec.train)
    # Batches are sized for this many workers, so that the stays do not depend on how many there are.
    sharing = usable_cores() if compute.device.type == "cpu" else _WORKERS_ON_A_GPU
    if part is None:
        _remove_stale_shards(run, get_shard_directory(run, stays, conditions.digest()))
    with held(run.shard_lock):
        job = _job(run, compute, sharing, stays, conditions)
    ranges = shard_ranges(stays, shard_stays(run))
    _write_missing(run, job, part.of(ranges) if part else ranges, workers or min(sharing, usable_cores()))
    with held(run.shard_lock):
        complete = all(shard_path(job.folder, shard).exists() for shard in ranges)
        if not complete or is_generated(run, target, stays, conditions.digest(), file_format):
            return None
        return _join(run, job, ranges, target, file_format)


def derive_request_seed(run: Run, stay_count: int, conditions: Conditions) -> int:
    """Requests that share random numbers share most of their persons, so each request gets a seed of its own."""
    spec = run.spec
    model = file_digest(run.folder("model") / "weights.safetensors")
    settings = spec.generate.model_dump(include=_SAMPLING_SETTINGS), spec.privacy.filter_copies
    return int(digest_of(spec.seed_of(spec.generate), model, settings, stay_count, conditions.digest())[:8], 16)


def _remove_stale_shards(run: Run, shard_directory: Path) -> None:
    """Those of an unfinished request stay, so that it can resume."""
    joined_directories = {marker.parent for marker in run.shards.glob(f"*/{_JOINED}")} - {shard_directory}
    for directory in [*joined_directories, *shard_directory.glob(".*/")]:
        remove(directory)


def _write_missing(run: Run, job: ShardJob, ranges: list[range], workers: int) -> None:
    missing, total = [shard for shard in ranges if not shard_path(job.folder, shard).exists()], sum(map(len, ranges))
    done = total - sum(map(len, missing))
    if not missing:
        return
    with terminal.progress(run.spec.unit) as report, dask_cluster(run):

        def advance(written: int) -> None:
            nonlocal done
            done += written
            report(done, total, "")

        advance(0)
        try:
            run_in_processes(write_shard, [(job, shard) for shard in missing], workers, advance)
        finally:
            release_model()


def _join(run: Run, job: ShardJob, ranges: list[range], target: Path, file_format: Format) -> Manifest:
    spec, conditions, stay_count = run.spec, job.conditions, ranges[-1].stop
    receipts = [checked_receipt(job.folder, shard, job.batch_size) for shard in ranges]
    shards = [shard_path(job.folder, shard) for shard in ranges]
    _warn_if_repeated(run, stay_count, conditions)
    settings = {f"generate.{key}": value for key, value in spec.generate.model_dump(exclude={"seed"}).items()}
    settings |= {f"privacy.{key}": value for key, value in spec.privacy.model_dump().items()}
    with publish_output(run, target, "tables", owner_only=conditions.source is not None) as folder:
        contents = worker_for(spec).join(job, shards, stay_count, folder, file_format)
        manifest = Manifest(
            generator=f"rawmed {version('rawmed')}",
            source=run.public_name,
            simulated_source=spec.simulated,
            stays=stay_count,
            min_persons=spec.privacy.min_persons,
            batch_size=job.batch_size,
            kernels="; ".join(sorted({receipt.kernels for receipt in receipts})),
            stamp=generation_stamp(run),
            request=conditions.digest(),
            where=redact_conditions(conditions.where, Cohort(job.cohort)),
            seed=spec.seed_of(spec.generate),
            settings=settings,
            model=run.get_digest("model"),
            split=run.get_split_digest(),
            checksums=compute_checksums(folder),
            contains_real_rows=conditions.source is not None,
            rates=Rates.of(sum((Counter(receipt.counts) for receipt in receipts), Counter())),
            file_format=file_format,
            **contents._asdict(),
        )
        (folder / MANIFEST).write_text(manifest.as_json(), encoding="utf-8")
        if manifest.contains_real_rows:
            (folder / REAL_ROWS_NOTICE).write_text(
                "These tables hold the rows that they were generated from. Do not share them.\n"
            )
    if target.resolve() == run.synthetic.resolve():
        remove_report(run)  # it describes the replaced tables
    (job.folder / _JOINED).touch()
    return manifest


def _warn_if_repeated(run: Run, stay_count: int, conditions: Conditions) -> None:
    manifests = filter(None, (record.manifest for record in load_records(run, "tables")))
    request = generation_stamp(run), conditions.digest(), stay_count
    if any((manifest.stamp, manifest.request, manifest.stays) == request for manifest in manifests):
        terminal.say("An earlier request had the same seed and gave the same persons. For others, change --seed.")


def _job(run: Run, compute: Compute, sharing: int, stay_count: int, conditions: Conditions) -> ShardJob:
    spec, folder = run.spec, get_shard_directory(run, stay_count, conditions.digest())
    if (folder / PLAN).exists():
        plan = read_plan(folder, SamplingPlan)
    else:
        plan = planned(folder, worker_for(spec).plan(run, compute, sharing, conditions))
    overrides = {"name": run.public_name, "generate.seed": derive_request_seed(run, stay_count, conditions)}
    return ShardJob(
        cohort=run.folder("cohort"),
        codec=run.folder("codec"),
        model=run.folder("model"),
        folder=folder,
        spec=with_overrides(spec, overrides),
        batch_size=plan.batch_size,
        copy_limits=plan.copy_limits,
        conditions=conditions,
    )
