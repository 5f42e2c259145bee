"""The cohort stage: reused from the archive, prepared from the source, or rebuilt from a format-1 cohort."""

__lazy_modules__ = [
    "rawmed.cohort.prepare",
    "rawmed.evaluation.tasks",
    "rawmed.storage.stored_source",
    "rawmed.visits.cohort.prepare",
    "rawmed.visits.store",
]

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rawmed import summaries
from rawmed.cohort.files import DataFolder
from rawmed.cohort.prepare import prepare_cohort
from rawmed.cohort.store import Cohort
from rawmed.evaluation.tasks import check_tasks
from rawmed.runs.atomic import remove
from rawmed.runs.folder import Run
from rawmed.runs.stages import STAMP, Stamp, digest_of
from rawmed.spec import Spec
from rawmed.storage.directories import compute_checksums
from rawmed.storage.migration import find_format_1_cohort
from rawmed.storage.reuse import announce_rebuild, restore_stage
from rawmed.storage.stage_store import REAL_TABLES, StoredStage
from rawmed.storage.stored_source import restore_source_facts, write_stored_source
from rawmed.terminal import say
from rawmed.visits.cohort.prepare import prepare_visits
from rawmed.visits.store import VisitCohort


def prepare_without_source(run: Run) -> bool:
    """From an archived cohort, or from the real tables of a format-1 one. Returns whether there was either."""
    active = run.stages.get_active("cohort")

    def is_same_source(stamp: Stamp) -> bool:
        versions = active.stamp.inputs if active else stamp.inputs
        paths = versions.keys() & stamp.inputs.keys()
        return bool(paths) and all(versions[path] == stamp.inputs[path] for path in paths)

    if restore_stage(run, "cohort", is_same_source):
        return True
    if stored := find_format_1_cohort(run, is_same_source):
        _replace_cohort(run, stored.stamp.inputs, lambda cohort, real: _rebuild_cohort(run, stored, cohort, real))
    return stored is not None


def prepare_from_source(run: Run) -> None:
    data, stamp = DataFolder(run.data), run.stamp("cohort")
    versions = data.versions(run.spec)
    if stamp and stamp.inputs == versions:
        say("The cohort is up to date.")
    elif not restore_stage(run, "cohort", lambda archived: archived.inputs == versions):
        _replace_cohort(run, versions, lambda cohort, real: _write_cohort(run.spec, data, cohort, real, run.scratch))


def _replace_cohort(run: Run, versions: Any, write_cohort: Callable[[Path, Path], None]) -> None:
    announce_rebuild(run, "cohort")
    say(f"Preparing {summaries.cohort_name(run.spec.model_copy(update={'name': run.public_name}))}", "bold")
    directory, real_directory = (run.journal.recreate_directory(run.work / name) for name in ("cohort", REAL_TABLES))
    write_cohort(directory, real_directory)
    if (stamp := run.stamp("cohort")) and _is_active_cohort(run, directory, real_directory):
        run.write_stamp(run.folder("cohort") / STAMP, versions, stamp.digest, stamp.summary)
        remove(directory)
        remove(real_directory)
    else:
        split_digest = digest_of(compute_checksums(real_directory / "train"))
        run.journal.rename_directory(real_directory, directory / REAL_TABLES)
        run.finish("cohort", versions, {"split": split_digest})
    (summaries.show_visits if run.spec.by_visit else summaries.show_cohort)(run.folder("cohort"))


def _is_active_cohort(run: Run, directory: Path, real_directory: Path) -> bool:
    """Source files that were only touched give the same cohort, which need not be stored twice."""
    active_checksums = compute_checksums(run.folder("cohort"))
    del active_checksums[STAMP]
    return (compute_checksums(directory), compute_checksums(real_directory)) == (
        active_checksums,
        compute_checksums(run.real),
    )


def _write_cohort(spec: Spec, data: DataFolder, directory: Path, real_directory: Path, scratch: Path) -> None:
    if spec.by_visit:
        return prepare_visits(spec, data, VisitCohort(directory), real_directory, scratch)

    prepare_cohort(spec, data, Cohort(directory), real_directory, scratch)
    check_tasks(spec.tasks, Cohort(directory).layout)


def _rebuild_cohort(run: Run, stored: StoredStage, directory: Path, real_directory: Path) -> None:
    stored_cohort, source_directory = Cohort(stored.directory), run.journal.recreate_directory(run.scratch / "source")
    spec = write_stored_source(
        run.spec, stored_cohort, run.stages.get_real_directory(stored.directory), source_directory
    )
    _write_cohort(spec, DataFolder(source_directory), directory, real_directory, run.scratch)
    restore_source_facts(stored_cohort, Cohort(directory))
    remove(source_directory)
