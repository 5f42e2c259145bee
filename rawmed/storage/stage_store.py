"""Stages on disk. The active one is `private/<stage>`; the others are `private/stages/<stage>-<fingerprint>`.

Stages change place by renaming and no links are used, so a run directory can be moved, copied or archived.
"""

from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from rawmed.runs.atomic import flush_folder
from rawmed.runs.stages import STAMP, STARTED, Stage, Stamp
from rawmed.storage.journal import Journal

REAL_TABLES = "real"  # `private/real` while its cohort is active, and a subdirectory of the cohort otherwise


class StoredStage(NamedTuple):
    directory: Path
    stamp: Stamp


class StageStore:
    def __init__(self, private_directory: Path, journal: Journal) -> None:
        self._private_directory, self._journal = private_directory, journal
        self.archive_directory = private_directory / "stages"

    def get_active(self, stage: Stage) -> StoredStage | None:
        stamp = Stamp.read(self._private_directory / stage / STAMP)
        return StoredStage(self._private_directory / stage, stamp) if stamp else None

    def list_archived(self, stage: Stage, stamp_name: str = STAMP) -> list[StoredStage]:
        """Newest first. With `stamp_name=STARTED`, the stages whose training was interrupted."""
        paths = sorted(self.archive_directory.glob(f"{stage}-*/{stamp_name}"), key=lambda path: -path.stat().st_mtime)
        return [StoredStage(path.parent, stamp) for path in paths if (stamp := Stamp.read(path))]

    def list_finished(self, stage: Stage) -> list[StoredStage]:
        return [*filter(None, [self.get_active(stage)]), *self.list_archived(stage)]

    def get_real_directory(self, cohort_directory: Path) -> Path:
        is_active = cohort_directory.parent == self._private_directory
        return (self._private_directory if is_active else cohort_directory) / REAL_TABLES

    def activate(self, stage: Stage, directory: Path) -> None:
        """Make the finished stage in `directory` the active one, and archive the one that it replaces."""
        flush_folder(directory)
        active_directory, real_directory = self._private_directory / stage, self._private_directory / REAL_TABLES
        if stage == "cohort" and real_directory.exists():
            self._journal.rename_directory(real_directory, active_directory / REAL_TABLES)
        if active_directory.exists():
            self.archive(stage, active_directory)
        self._journal.rename_directory(directory, active_directory)
        self.attach_real_tables()

    def attach_real_tables(self) -> None:
        """The last step of activating a cohort. It also completes an activation that a kill interrupted."""
        if (real_directory := self._private_directory / "cohort" / REAL_TABLES).exists():
            self._journal.rename_directory(real_directory, self._private_directory / REAL_TABLES)

    def archive(self, stage: Stage, directory: Path) -> None:
        stamp = Stamp.read(directory / STAMP) or Stamp.read(directory / STARTED)
        name = f"{stage}-{stamp.get_fingerprint(stage) if stamp else 'unknown'}"
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        paths = (self.archive_directory / name for name in names)
        self._journal.rename_directory(directory, next(path for path in paths if not path.exists()))
