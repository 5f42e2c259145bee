"""What the origin of synthetic tables implies for their privacy verdict, whatever the attacks score."""

from pathlib import Path

from rawmed.evaluation.results import Metrics, Verdict
from rawmed.runs.folder import Run
from rawmed.storage.outputs import load_records
from rawmed.tables.manifest import MANIFEST, MANIFEST_FORMAT, REAL_ROWS_NOTICE, Manifest

UNLISTED_FILE = "unlisted file"


def find_manifest(run: Run, directory: Path, checksums: dict[str, str]) -> Manifest | None:
    """The run's own record comes first, so editing or deleting `manifest.json` does not hide the tables' origin."""
    declared_manifest, file_checksums = Manifest.read(directory), set(checksums.values())
    recorded_manifests = [
        record.manifest
        for record in load_records(run, "tables")
        if record.manifest and file_checksums >= {record.checksums[name] for name in record.manifest.files}
    ]
    is_declaration_valid = not recorded_manifests or declared_manifest in recorded_manifests
    if is_declaration_valid or (declared_manifest and declared_manifest.contains_real_rows):
        return declared_manifest
    return recorded_manifests[0]


def mask_unlisted_files(checksums: dict[str, str], manifest: Manifest | None) -> dict[str, str]:
    """`metrics.json` is shared, and the name of a file that the user added can identify a person."""
    unlisted_names = checksums.keys() - {MANIFEST, REAL_ROWS_NOTICE, *manifest.files} if manifest else set()
    masks = {name: f"{UNLISTED_FILE} {number}" for number, name in enumerate(sorted(unlisted_names), 1)}
    return {masks.get(name, name): checksum for name, checksum in checksums.items()}


def assess_provenance(run: Run, manifest: Manifest | None) -> Verdict | None:
    """None if nothing rules out a pass, as for another generator's tables, which have no manifest."""
    if manifest is None:
        return None
    if manifest.contains_real_rows:
        return Verdict(outcome="failed", reasons=["These tables contain the real rows that they were generated from."])
    if manifest.format < MANIFEST_FORMAT:
        reason = "An earlier release of rawmed, whose rules let rare values through, generated these tables."
        return Verdict(outcome="failed", reasons=[reason])
    if manifest.split != run.get_split_digest():
        reason = "The model of these tables was trained on another split, so the attacks cannot test it."
        return Verdict(outcome="inconclusive", reasons=[reason])
    return None


def apply_provenance(metrics: Metrics) -> None:
    """Make the privacy verdict no better than `metrics.provenance`."""
    provenance, verdict = metrics.provenance, metrics.verdicts["safe"]
    if provenance is None or (verdict.outcome, provenance.outcome) == ("not run", "inconclusive"):
        return
    reasons = provenance.reasons + ([] if verdict.outcome == "passed" else verdict.reasons)
    outcome = "failed" if verdict.outcome == "failed" else provenance.outcome
    metrics.verdicts["safe"] = verdict.model_copy(update={"outcome": outcome, "reasons": reasons})
