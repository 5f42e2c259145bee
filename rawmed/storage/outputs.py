"""Directories outside `private/`. A file is replaced only if the run recorded its checksum when writing it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from rawmed.errors import RawmedError
from rawmed.evaluation.results import METRICS, PAGE
from rawmed.runs.atomic import write_text
from rawmed.runs.folder import Run
from rawmed.runs.stages import digest_of
from rawmed.storage import directories, locations
from rawmed.storage.formats import RUN_FORMAT
from rawmed.tables.manifest import MANIFEST, Manifest
from rawmed.terminal import format_path, say

OutputKind = Literal["tables", "report", "export"]
CHECKSUM_FILE = "SHA256SUMS"
_INDEX_FILES: dict[OutputKind, str] = {"tables": MANIFEST, "report": METRICS, "export": CHECKSUM_FILE}


class OutputRecord(BaseModel):
    """What one command wrote. It names no directory, so it stays valid when the run or the output is moved."""

    kind: OutputKind
    checksums: dict[str, str]
    manifest: Manifest | None = None

    @classmethod
    def from_directory(cls, kind: OutputKind, directory: Path) -> Self:
        return cls(kind=kind, checksums=directories.compute_checksums(directory), manifest=Manifest.read(directory))

    def save(self, run: Run) -> None:
        write_text(run.output_records / f"{self.kind}-{digest_of(self.checksums)[:16]}.json", self.model_dump_json())


class _Format1Metrics(BaseModel):
    checksums: dict[str, str]


def load_records(run: Run, kind: OutputKind) -> list[OutputRecord]:
    records = [OutputRecord.model_validate_json(path.read_bytes()) for path in run.output_records.glob(f"{kind}-*")]
    if run.read_format() < RUN_FORMAT:
        records += [record for record in infer_format_1_records(run) if record.kind == kind]
    return records


def infer_format_1_records(run: Run) -> Iterator[OutputRecord]:
    """Format 1 recorded no checksums, except those of the scored files in its report."""
    try:
        scored_checksums = _Format1Metrics.model_validate_json((run.report / METRICS).read_bytes()).checksums
    except (OSError, ValueError):
        scored_checksums = {}
    else:
        checksums = directories.compute_checksums(run.report)
        yield OutputRecord(kind="report", checksums={name: checksums.get(name, "") for name in (METRICS, PAGE)})
    if manifest := Manifest.read(run.synthetic):
        checksums = directories.compute_checksums(run.synthetic)
        if scored_checksums.get(MANIFEST) == checksums[MANIFEST]:
            checksums = scored_checksums
        checksums = {name: checksums.get(name, "") for name in (MANIFEST, *manifest.files)}
        yield OutputRecord(kind="tables", checksums=checksums, manifest=manifest)


def check_output_directory(run: Run, directory: Path, kind: OutputKind, input_paths: Iterable[Path] = ()) -> None:
    """Raise unless the run may write to `directory`. `input_paths` are read by the command, besides the source."""
    source_paths = {run.data, *input_paths}
    for cohort in run.stages.list_finished("cohort"):  # a table may be in a directory that the source links to
        source_paths |= {Path(name).parent for name in cohort.stamp.inputs}
    locations.check_outside_sources(directory, run.path, source_paths)
    is_reserved = locations.is_managed(directory, run.path) or any(
        locations.is_inside(directory, reserved) and (kind, directory.resolve()) != (reserved_kind, reserved.resolve())
        for reserved_kind, reserved in (("tables", run.synthetic), ("report", run.report))
    )
    if is_reserved:
        raise RawmedError(f"{directory} is reserved for other files of the run, so it is left alone. Choose another.")
    directories.check_replaceable(directory, _load_owned_files(run, kind))


def announce_replacement(directory: Path) -> None:
    if file_count := len(list(directories.list_files(directory))):
        say(f"This replaces the {file_count:,} files that rawmed wrote to {format_path(directory)}.", "yellow")


@contextmanager
def publish_output(run: Run, directory: Path, kind: OutputKind, owner_only: bool = False) -> Iterator[Path]:
    """Yields an empty staging directory, whose files replace those of `directory` at the end."""
    is_new = not directory.exists()
    with directories.open_staging_directory(directory) as staging_directory:
        yield staging_directory
        if owner_only:
            for name in directories.list_files(staging_directory):
                (staging_directory / name).chmod(0o600)
            if is_new:
                directory.chmod(0o700)
        # The record comes first, so that a rerun owns whichever files a kill leaves.
        OutputRecord.from_directory(kind, staging_directory).save(run)
        directories.replace_files(directory, staging_directory, _load_owned_files(run, kind), _INDEX_FILES[kind])


def remove_report(run: Run) -> None:
    """Files that the user added or edited stay."""
    checksums = directories.compute_checksums(run.report)
    directories.remove_files(run.report, [name for name, _ in checksums.items() & _load_owned_files(run, "report")])


def _load_owned_files(run: Run, kind: OutputKind) -> set[tuple[str, str]]:
    return {entry for record in load_records(run, kind) for entry in record.checksums.items()}
