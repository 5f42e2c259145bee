"""The stages of a run. Each does nothing if it is up to date, and first does any earlier stage that is not.

Imports are lazy, so a command loads only the libraries of the stages that it runs.
"""

__lazy_modules__ = [
    "rawmed.cluster",
    "rawmed.cluster.scheduler",
    "rawmed.cohort.files",
    "rawmed.cohort.given",
    "rawmed.cohort.store",
    "rawmed.evaluation.evaluate",
    "rawmed.methods",
    "rawmed.runs.preparation",
    "rawmed.sampling.conditions",
    "rawmed.sampling.generation",
    "rawmed.tables.writers",
    "rawmed.training.loop",
    "rawmed.visits.evaluation.evaluate",
    "rawmed.visits.reading",
]

from collections.abc import Collection
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from rawmed import summaries
from rawmed.cluster import ranks
from rawmed.cluster.scheduler import check_dask_settings
from rawmed.cohort.files import DataFolder
from rawmed.cohort.given import GIVEN, Given, read_given
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.evaluation.evaluate import evaluate_tables
from rawmed.evaluation.provenance import assess_provenance, find_manifest, mask_unlisted_files
from rawmed.evaluation.results import METRICS_FORMAT, PAGE, Group, Metrics
from rawmed.methods import fit_codec, fit_model
from rawmed.runs.atomic import remove
from rawmed.runs.folder import Run
from rawmed.runs.locks import held
from rawmed.runs.outputs import generation_stamp, is_generated
from rawmed.runs.preparation import prepare_from_source, prepare_without_source
from rawmed.runs.shards import Part, get_shard_directory
from rawmed.runs.stages import Stage, digest_of
from rawmed.sampling.conditions import check_conditions
from rawmed.sampling.generation import generate_stays
from rawmed.sampling.request import Conditions
from rawmed.spec import Spec
from rawmed.spec.settings import Codec, Time
from rawmed.storage.directories import compute_checksums
from rawmed.storage.migration import get_codec_spec, migrate_run
from rawmed.storage.outputs import announce_replacement, check_output_directory
from rawmed.storage.reuse import announce_rebuild, restore_training_stage
from rawmed.tables.writers import Format
from rawmed.terminal import format_path, say
from rawmed.training.loop import CHECKPOINT
from rawmed.visits.evaluation.evaluate import evaluate_visits
from rawmed.visits.reading import store_given


def prepare(run: Run, look_at_files: bool = True) -> None:
    """Later stages do not `look_at_files`, so they also work where the source data is not mounted."""
    migrate_run(run)
    if look_at_files or not (run.stamp("cohort") or prepare_without_source(run)):
        prepare_from_source(run)
    for stage in ("codec", "model"):
        restore_training_stage(run, stage)


def train_codec(run: Run) -> None:
    prepare(run, look_at_files=False)
    if run.stamp("codec"):
        return

    announce_rebuild(run, "codec")
    say("Fitting the event codec", "bold")
    if run.spec.method == "direct" and (run.spec.codec, run.spec.time) != (Codec(), Time()):
        say("The codec and time settings apply only with method=latent.", "yellow")
    inputs = run.inputs("codec")
    folder = run.begin("codec", inputs)
    has_weights = run.spec.method == "latent" and not run.spec.by_visit  # the other codecs only count
    if has_weights:
        _call_ranks(run, "codec")
    summary = fit_codec(get_codec_spec(run), Cohort(run.folder("cohort")), folder)
    assert summary
    if getattr(summary, "backbone", None):
        summary = summary.model_copy(update={"backbone": run.spec.reports.backbone})
    run.finish("codec", inputs, summary.model_dump() | {"text": summary.text}, CHECKPOINT)
    if has_weights:
        run.commit_changes()
    say(summary.text)
    restore_training_stage(run, "model")


def train_model(run: Run) -> None:
    train_codec(run)
    if run.stamp("model"):
        say("The model is up to date.")
        return

    announce_rebuild(run, "model")
    say("Training the transformer", "bold")
    inputs, cohort = run.inputs("model"), Cohort(run.folder("cohort"))
    folder = run.begin("model", inputs)
    _call_ranks(run, "model")
    summary = fit_model(run.spec, cohort, run.folder("codec"), folder)
    run.finish("model", inputs, summary.model_dump() | {"text": summary.text}, CHECKPOINT)
    run.commit_changes()
    say(summary.text)


def _call_ranks(run: Run, stage: Stage) -> None:
    if ranks.count() > 1:
        say(f"{ranks.count()} ranks train together.")
        ranks.leaders_text(f"{stage} {run.spec.model_dump_json()}")


def follow_leader(run: Run) -> None:
    """What every rank but the first does: join in each training to which it is called."""
    while call := ranks.leaders_text():
        stage, _, settings = call.partition(" ")
        spec, cohort = Spec.model_validate_json(settings), Cohort(run.folder("cohort"))
        if stage == "codec":
            fit_codec(spec, cohort, run.work / stage)
        else:
            fit_model(spec, cohort, run.folder("codec"), run.work / stage)


def check_generation(run: Run, target: Path, file_format: Format, conditions: Conditions) -> None:
    """The checks that need no cohort, so they come before any stage."""
    if run.spec.by_visit and (conditions.where or file_format == "meds"):
        raise RawmedError("Visits have no attributes and no times, so they take neither --where nor --format meds.")
    if run.spec.cluster.dask.is_enabled:
        check_dask_settings(run.spec.cluster.dask)
    check_output_directory(run, target, "tables", filter(None, [conditions.source]))
    if target.resolve() == run.synthetic.resolve():
        check_output_directory(run, run.report, "report")


def generate(
    run: Run,
    stays: int | None,
    target: Path,
    file_format: Format,
    workers: int | None,
    conditions: Conditions,
    part: Part | None = None,
) -> None:
    """With no number of `stays`, as many as the real cohort has."""
    if part and not run.stamp("model"):
        raise RawmedError(f"The parts of a job array need a finished model. First run: rawmed train {run.path}")
    with held(run.shard_lock) if part else nullcontext():  # another part may be replacing the output files
        check_generation(run, target, file_format, conditions)
    prepare(run, look_at_files=False)
    cohort, given = Cohort(run.folder("cohort")), run.scratch / GIVEN
    if conditions.where:
        check_conditions(conditions.where, cohort, run.spec.privacy.min_persons)
    if conditions.source:
        run.journal.recreate_directory(given)
    if conditions.source and run.spec.by_visit:
        stays = conditions.repeat * store_given(conditions.source, run.spec.reading, given, run.scratch)
    elif conditions.source:
        stays = conditions.repeat * read_given(run.spec, cohort, conditions.source, Given(given), run.scratch)
    train_model(run)
    stays = stays or cohort.ledger.size
    if is_generated(run, target, stays, conditions.digest(), file_format):
        say(f"{format_path(target)} is up to date.")
        return

    run.save()
    if conditions.source:
        shard_directory = get_shard_directory(run, stays, conditions.digest())
        remove(shard_directory / GIVEN)
        shard_directory.mkdir(parents=True, exist_ok=True)
        given.rename(shard_directory / GIVEN)
    announce_replacement(target)
    if target.resolve() == run.synthetic.resolve() and (run.report / PAGE).exists():
        say("Their report is removed with them.", "yellow")
    say(f"Generating {stays:,} {run.spec.unit}", "bold")
    if manifest := generate_stays(run, stays, conditions, target, file_format, workers, part):
        summaries.show_generation(manifest, format_path(target))
    else:
        say(f"Part {part} is written. The last part to finish joins the shards in {format_path(target)}.")
    run.commit_changes()


def evaluate(run: Run, synthetic: Path, only: Collection[Group], target: Path, full: bool = False) -> Metrics:
    check_output_directory(run, target, "report", [synthetic])
    if not synthetic.is_dir():
        raise RawmedError(
            f"There is no folder {synthetic}. Correct --synthetic, or run: rawmed generate {run.path} -n N"
        )
    prepare(run, look_at_files=False)
    DataFolder(synthetic).find("codes" if run.spec.by_visit else Cohort(run.folder("cohort")).layout.stays.name)
    spec, checksums, cohort = run.spec, compute_checksums(synthetic), run.get_digest("cohort") or ""
    manifest = find_manifest(run, synthetic, checksums)
    provenance = assess_provenance(run, manifest)
    groups, seed = [group for group in get_args(Group) if group in only], spec.seed_of(spec.evaluate)
    settings = spec.model_dump(include={"simulated", "tasks", "evaluate", "privacy"})
    settings |= {"name": run.public_name, "provenance": provenance and provenance.reasons}
    settings |= {"reports": generation_stamp(run)} if spec.notes else {}  # the model's own are scored too
    stamp = digest_of(checksums, cohort, groups, full, seed, settings, version("rawmed"), METRICS_FORMAT)[:16]
    metrics = Metrics.read(target)
    if metrics and metrics.stamp == stamp and (target / PAGE).exists():
        say(f"{format_path(target)} is up to date.")
    else:
        announce_replacement(target)
        say("Evaluating the synthetic tables", "bold")
        metrics = Metrics(
            source=run.public_name,
            simulated_source=spec.simulated,
            by_visit=spec.by_visit,
            groups=groups,
            full=full or spec.evaluate.full,
            seed=seed,
            min_persons=spec.privacy.min_persons,
            provenance=provenance,
            checksums=mask_unlisted_files(checksums, manifest),
            cohort=cohort,
            stamp=stamp,
        )
        score = evaluate_visits if spec.by_visit else evaluate_tables
        score(run, synthetic, metrics, target)
    summaries.show_evaluation(metrics, format_path(target / PAGE))
    return metrics
