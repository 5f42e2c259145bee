"""The run folder: what lies where, who may read it, and that one command at a time works on it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from rawmed.errors import RawmedError
from rawmed.runs.atomic import remove
from rawmed.runs.locks import held
from rawmed.runs.stages import STAMP, STARTED, Stage, Stamp, digest_of
from rawmed.spec import Spec, preset_names
from rawmed.storage.formats import RUN_FORMAT, StoredSpec
from rawmed.storage.journal import Journal
from rawmed.storage.locations import check_run_location
from rawmed.storage.stage_store import REAL_TABLES, StageStore

_STARTUP_FILES = ("private/.run.json.*.tmp", "private/lock", "logs/*.*.log")
_BEFORE: dict[Stage, Stage] = {"codec": "cohort", "model": "codec"}


class _Record(BaseModel):
    format: int
    data: Path
    spec: StoredSpec


class Run:
    def __init__(self, path: Path, spec: Spec, data: Path) -> None:
        self.path, self.spec, self.data = path.absolute(), spec, data.absolute()
        self.private = self.path / "private"
        self.real = self.private / REAL_TABLES
        self.shards = self.private / "shards"
        self.shard_lock = self.private / "shards.lock"
        self.work = self.private / "work"
        self.scratch = self.private / "scratch"
        self.logs = self.private / "logs"
        self.output_records = self.private / "outputs"
        self.synthetic = self.path / "synthetic"
        self.report = self.path / "report"
        self.journal = Journal()
        self.stages = StageStore(self.private, self.journal)

    @classmethod
    def create(cls, path: Path, spec: Spec, data: Path) -> Self:
        """Start a run, or take up the one at `path` with a new spec."""
        run = cls(path, spec, data)
        run.check_location()
        if not is_run(path):
            run.journal.create_directory(run.private, 0o700)
            run.save()
        return run

    @classmethod
    def open(cls, path: Path) -> Self:
        file = _record_path(path)
        if not file.exists():
            raise RawmedError(f"{path} is not a rawmed run. Start one with: rawmed prepare SPEC --data DIR --out RUN")
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] > RUN_FORMAT:
                raise RawmedError(f"{path} has format {stored['format']}, which needs a newer rawmed. Upgrade it.")
            record = _Record.model_validate(stored)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise RawmedError(f"{file} is damaged. Restore it, or start again with another --out.") from None
        return cls(path, record.spec, record.data)

    @property
    def public_name(self) -> str:
        """The cohort's name in messages and shared files. A source directory's name can identify a person."""
        name = self.spec.name.casefold()
        directory_names = {part.casefold() for part in (*self.data.parts, *self.data.resolve().parts)}
        is_directory_name = name in directory_names and name not in preset_names()
        return Spec.model_fields["name"].default if is_directory_name else self.spec.name

    def check_location(self) -> None:
        """Raise unless a run can be created or resumed at `path`."""
        check_run_location(self.path, self.data, is_new=not is_run(self.path))
        if is_run(self.path):
            self.open(self.path)
        elif not is_free(self.path):
            raise RawmedError(f"{self.path} exists and is not a rawmed run, so it is left alone. Choose another --out.")

    def read_format(self) -> int:
        return json.loads(_record_path(self.path).read_bytes())["format"] if is_run(self.path) else RUN_FORMAT

    def save(self, run_format: int | None = None) -> None:
        record = _Record(format=run_format or self.read_format(), data=self.data, spec=self.spec)
        self.journal.write_text(_record_path(self.path), record.model_dump_json(indent=1))

    @contextmanager
    def locked(self, shared: bool = False) -> Iterator[Self]:
        """Only the tasks of a job array share a run."""
        with held(self.private / "lock", shared, 2, f"Another command is working on {self.path}. Wait for it to end."):
            try:
                self.private.chmod(0o700)
                if not shared:
                    remove(self.scratch)
                    self.stages.attach_real_tables()
                yield self
            finally:
                self.keep_private()

    @contextmanager
    def open_transaction(self, shared: bool = False) -> Iterator[Self]:
        """Lock the run, and store its spec at the end. A RawmedError reverts all changes since the last commit."""
        with self.locked(shared):
            try:
                yield self
            except RawmedError:
                self.journal.roll_back()
                raise
            self.commit_changes()

    def commit_changes(self) -> None:
        self.save()
        self.journal.commit()

    def keep_private(self) -> None:
        for parent, folders, files in os.walk(self.private):
            for path in (Path(parent, name) for name in folders + files):
                with suppress(FileNotFoundError):  # another task's temporary file
                    if not path.is_symlink() and path.stat().st_mode & 0o077:
                        path.chmod(0o700 if path.is_dir() else 0o600)

    def folder(self, stage: Stage) -> Path:
        return self.private / stage

    def stamp(self, stage: Stage) -> Stamp | None:
        """The stage's stamp, if it and all before it are finished under the present settings."""
        stamp = Stamp.read(self.folder(stage) / STAMP)
        if stamp is None:
            return None
        inputs = self.inputs(stage) if stage in _BEFORE else stamp.inputs
        return stamp if stamp.matches(stage, self.spec, inputs) else None

    def inputs(self, stage: Stage) -> str | None:
        return self.get_digest(_BEFORE[stage])

    def get_digest(self, stage: Stage) -> str | None:
        stamp = self.stamp(stage)
        return stamp.digest if stamp else None

    def get_split_digest(self) -> str | None:
        """A digest of the real training tables."""
        stamp = self.stamp("cohort")
        return stamp.summary["split"] if stamp else None

    def begun(self, stage: Stage, inputs: Any) -> bool:
        started = Stamp.read(self.work / stage / STARTED)
        return started is not None and started.matches(stage, self.spec, inputs)

    def begin(self, stage: Stage, inputs: Any) -> Path:
        """The directory to train in, with any checkpoint of the same settings. One of other settings is archived."""
        self.save()
        directory = self.work / stage
        if self.begun(stage, inputs):
            return directory
        if any(path.name != STARTED for path in directory.glob("*")):
            self.stages.archive(stage, directory)
        remove(directory)
        for archived_directory, stamp in self.stages.list_archived(stage, STARTED):
            if stamp.matches(stage, self.spec, inputs):
                self.journal.rename_directory(archived_directory, directory)
                return directory
        self.write_stamp(self.journal.create_directory(directory) / STARTED, inputs)
        return directory

    def finish(self, stage: Stage, inputs: Any, summary: dict[str, Any], transient: str = "") -> None:
        """Stamp the work directory and activate it. The `transient` file is needed only until then."""
        directory, temporary_names = self.work / stage, {STARTED, transient}

        def is_temporary(path: Path) -> bool:
            return path.name in temporary_names or ".tmp" in path.name

        files = [
            path
            for path in directory.rglob("*")
            if path.name != STAMP and not is_temporary(path) and not path.is_relative_to(directory / REAL_TABLES)
        ]
        self.write_stamp(
            directory / STAMP, inputs, digest_of(inputs if stage in _BEFORE else None, files=files), summary
        )
        self.stages.activate(stage, directory)
        for path in list(filter(is_temporary, self.folder(stage).rglob("*"))):
            path.unlink()

    def write_stamp(self, path: Path, inputs: Any, digest: str = "", summary: dict[str, Any] | None = None) -> None:
        stamp = Stamp(format=RUN_FORMAT, spec=self.spec, inputs=inputs, digest=digest, summary=summary or {})
        self.journal.write_text(path, stamp.model_dump_json(indent=1))


def _record_path(run: Path) -> Path:
    return run / "private" / "run.json"


def is_run(path: Path) -> bool:
    return _record_path(path).exists()


def is_free(path: Path) -> bool:
    """Absent, empty, or holding only what the first moments of a run leave."""
    if not path.exists():
        return not path.is_symlink()
    private = path / "private"
    return path.is_dir() and all(
        (entry in (private, private / "logs") and entry.is_dir())
        or (entry.is_relative_to(private) and any(map(entry.match, _STARTUP_FILES)))
        for entry in path.rglob("*")
    )
