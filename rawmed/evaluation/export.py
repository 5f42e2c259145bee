"""The package that a data owner hands over: tables, report, checksums and a datasheet."""

import re
import shutil
from collections.abc import Collection
from datetime import date
from pathlib import Path

from rawmed.errors import RawmedError
from rawmed.evaluation.provenance import UNLISTED_FILE
from rawmed.evaluation.report.rendering import render
from rawmed.evaluation.results import METRICS_FORMAT, PAGE, Metrics
from rawmed.runs.folder import Run
from rawmed.runs.stages import file_digest
from rawmed.spec.tables import table_name
from rawmed.storage.directories import compute_checksums, format_checksums
from rawmed.storage.outputs import (
    CHECKSUM_FILE,
    OutputKind,
    OutputRecord,
    announce_replacement,
    check_output_directory,
    load_records,
    publish_output,
)
from rawmed.tables.manifest import MANIFEST, Manifest
from rawmed.terminal import format_path, say

OVERRIDES = {
    "failed": "the privacy checks failed",
    "inconclusive": "the privacy checks were inconclusive",
    "not-run": "the privacy checks were not run",
    "other-data": "the privacy checks were run on other data, or the tables come from an earlier model or split",
}
_DATASHEET = "DATASHEET.md"


def export_package(
    run: Run, target: Path, overrides: Collection[str], owner: str | None, reports: bool = False
) -> None:
    """Only files that the run recorded are copied. No override changes that."""
    if unknown := sorted(set(overrides) - set(OVERRIDES)):
        raise RawmedError(f"There is no override '{unknown[0]}'. Choose from: {', '.join(OVERRIDES)}.")
    check_output_directory(run, target, "export")
    tables = _find_record(run, run.synthetic, "tables", f"rawmed generate {format_path(run.path)} -n N")
    manifest, files = tables.manifest, tables.checksums
    assert manifest
    if manifest.contains_real_rows:
        raise RawmedError(f"{run.synthetic} holds real rows that stays were generated from. It cannot be exported.")
    evaluate_command = f"rawmed evaluate {format_path(run.path)}"
    report, metrics = _find_record(run, run.report, "report", evaluate_command), Metrics.read(run.report)
    if metrics is None or metrics.format < METRICS_FORMAT:
        raise RawmedError(
            "Not exported: an earlier release of rawmed made this report, and its attacks miss known leaks. "
            f"Run: rawmed generate {format_path(run.path)} -n N, then: {evaluate_command}"
        )
    if any(name.startswith(UNLISTED_FILE) for name in metrics.checksums):
        raise RawmedError(
            "Not exported: the report covers files that rawmed did not generate, which may be real. "
            f"Move them out of {format_path(run.synthetic)} and run: {evaluate_command}"
        )
    objections = _objections(run, metrics, manifest, files)
    if standing := [name for name in objections if name not in overrides]:
        flags = " ".join(f"--override {name}" for name in objections)
        raise RawmedError(
            f"Not exported: {'; '.join(OVERRIDES[name] for name in standing)}. Read {format_path(run.report / PAGE)}, "
            f'put that right and evaluate again. The data owner may release it anyway with {flags} --by "NAME", '
            "which the datasheet records."
        )
    if objections and not (owner and owner.strip()):
        raise RawmedError('An override needs the name of the person who takes responsibility: add --by "NAME".')
    withheld = [name for name in files if run.spec.by_visit and not reports and _holds_reports(name)]
    files = {name: digest for name, digest in files.items() if name not in withheld}
    announce_replacement(target)
    with publish_output(run, target, "export") as folder:
        _copy_verified(run.synthetic, folder / "synthetic", files)
        _copy_verified(run.report, folder / "report", report.checksums)
        if withheld:
            manifest.tables.pop("reports", None)
            manifest.checksums = {name: digest for name, digest in manifest.checksums.items() if name in files}
            (folder / "synthetic" / MANIFEST).write_text(manifest.as_json(), encoding="utf-8")
        datasheet = render(
            "datasheet.md.jinja",
            metrics=metrics,
            manifest=manifest,
            files=[name for name in files if not name.endswith(".json")],
            tables={table.file: table for table in manifest.tables.values()},
            window_hours=manifest.window_hours,
            overrides={name: OVERRIDES[name] for name in objections},
            withheld=withheld,
            owner=owner,
            today=date.today(),
            text=_plain,
        )
        (folder / _DATASHEET).write_text(datasheet, encoding="utf-8")
        (folder / CHECKSUM_FILE).write_text(format_checksums(folder), encoding="utf-8")


def _find_record(run: Run, directory: Path, kind: OutputKind, command: str) -> OutputRecord:
    """The record whose files are all in `directory`, unchanged. `command` writes them again."""
    checksums, description = compute_checksums(directory), "tables" if kind == "tables" else "report"
    if not checksums:
        raise RawmedError(f"{format_path(run.path)} has no {description}. Run: {command}")
    for record in load_records(run, kind):
        if record.checksums.items() <= checksums.items():
            if extra_count := len(checksums) - len(record.checksums):
                say(
                    f"Files in {format_path(directory)} that rawmed did not write are left out: {extra_count:,}.",
                    "yellow",
                )
            return record
    raise RawmedError(
        f"Not exported: files in {format_path(directory)} are edited or missing, or this run did not write them. "
        f"Move them away and run: {command}"
    )


def _copy_verified(source_directory: Path, target_directory: Path, checksums: dict[str, str]) -> None:
    for name, checksum in checksums.items():
        (target_directory / name).parent.mkdir(parents=True, exist_ok=True)
        if file_digest(shutil.copyfile(source_directory / name, target_directory / name)) != checksum:
            raise RawmedError(f"Not exported: {format_path(source_directory / name)} changed during the export.")


def _holds_reports(file: str) -> bool:
    return any(table_name(part).startswith("reports") for part in file.split("/"))


def _objections(run: Run, metrics: Metrics, manifest: Manifest, checksums: dict[str, str]) -> list[str]:
    outcome = metrics.verdicts["safe"].outcome
    origin = metrics.checksums, metrics.cohort, manifest.model, manifest.split
    is_current = origin == (checksums, run.get_digest("cohort"), run.get_digest("model"), run.get_split_digest())
    return [outcome.replace(" ", "-")] * (outcome != "passed") + ["other-data"] * (not is_current)


def _plain(text: str) -> str:
    """Names stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(text.split()))
