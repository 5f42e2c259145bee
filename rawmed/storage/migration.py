"""From run format 1 to 2.

Format 1's privacy rules let rare values through, so its cohort, codec and model match no spec. They are archived
like any replaced stage, and the cohort is prepared again from its real tables (see `stored_source`).
"""

import shutil
from collections.abc import Callable

from rawmed.runs.folder import Run
from rawmed.runs.stages import Stamp, get_selection_settings
from rawmed.spec import Spec, with_overrides
from rawmed.storage.formats import RUN_FORMAT
from rawmed.storage.outputs import infer_format_1_records
from rawmed.storage.stage_store import StoredStage
from rawmed.visits.model.backbone import BACKBONE

FORMAT_1_OUTPUTS = "outputs-format-1"


def migrate_run(run: Run) -> None:
    """Take ownership of `synthetic/` and `report/`. They are also copied, since edits cannot always be detected."""
    if run.read_format() == RUN_FORMAT:
        return
    run.journal.create_directory(run.output_records)
    for record in infer_format_1_records(run):
        directory = run.synthetic if record.kind == "tables" else run.report
        backup_directory = run.journal.create_directory(run.stages.archive_directory / FORMAT_1_OUTPUTS)
        shutil.copytree(directory, backup_directory / directory.name, symlinks=True, dirs_exist_ok=True)
        record.save(run)
    run.save(RUN_FORMAT)


def find_format_1_cohort(run: Run, is_same_source: Callable[[Stamp], bool]) -> StoredStage | None:
    """One whose real tables are the ones that the run's spec selects."""
    for cohort in run.stages.list_finished("cohort"):
        is_same_selection = get_selection_settings(cohort.stamp.spec) == get_selection_settings(run.spec)
        if cohort.stamp.format == 1 and is_same_selection and is_same_source(cohort.stamp):
            return cohort
    return None


def get_codec_spec(run: Run) -> Spec:
    """A format-1 codec of visits has a copy of the pretrained backbone, so refitting it needs no download."""
    for directory, stamp in run.stages.list_finished("codec"):
        is_same_backbone = stamp.spec.reports.backbone == run.spec.reports.backbone
        if stamp.format == 1 and is_same_backbone and (directory / BACKBONE).is_dir():
            return with_overrides(run.spec, {"reports.backbone": str(directory / BACKBONE)})
    return run.spec
