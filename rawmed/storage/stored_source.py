"""Presenting a stored cohort's real tables as a source directory, so that `prepare` runs without the source data."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort.layout import SPLITS
from rawmed.cohort.sql import file_literal, literal, scratch_database, write_parquet
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.spec import Spec, with_overrides
from rawmed.spec.conditions import redact_condition
from rawmed.spec.visits import PARAGRAPHS, TYPES
from rawmed.visits.store import VisitCohort

_VISIT_KEYS = "person, visit, person || '-' || visit AS visit_id"
_PHRASES = "phrases.npy"


def write_stored_source(spec: Spec, stored_cohort: Cohort, real_directory: Path, source_directory: Path) -> Spec:
    """Returns the spec that selects every stored row from `source_directory`, in its stored split."""
    # The stored rows are typed and selected already.
    overrides: dict[str, Any] = {"reading": {}, "cohort": {"min_events": spec.cohort.min_events}}
    if spec.by_visit:
        return with_overrides(spec, overrides | _write_visits(stored_cohort, real_directory, source_directory))

    # The split depends only on the seed and on each person's stay count, so it is reproduced.
    for split in SPLITS:
        for path in (real_directory / split).iterdir():
            (source_directory / path.name).mkdir(exist_ok=True)
            (source_directory / path.name / f"{split}.parquet").symlink_to(path)
    for path in stored_cohort.dictionary_path("").parent.glob("*.parquet"):
        if not (source_directory / path.name).exists():
            (source_directory / path.name).symlink_to(path)
    overrides |= {"stays.from_events": False, "stays.missing": []}
    overrides["events"] = {file: events.model_dump() | {"missing": []} for file, events in spec.events.items()}
    return with_overrides(spec, overrides)


def restore_source_facts(stored_cohort: Cohort, cohort: Cohort) -> None:
    """Copy to `cohort` what only the source data could tell: the attrition counts and the notes' rare phrases."""
    stored_ledger, ledger = stored_cohort.ledger, cohort.ledger
    if ledger.splits != stored_ledger.splits:
        raise RawmedError(
            "The stored real tables do not reproduce the stored split. Prepare the run from its source: "
            "rawmed prepare RUN --data DIR --out RUN"
        )
    ledger.stays, ledger.parents, ledger.rows = stored_ledger.stays, stored_ledger.parents, stored_ledger.rows
    for tally in (ledger.stays, *ledger.rows.values()):
        tally.left_out, tally.persons = _redact_reasons(tally.left_out), _redact_reasons(tally.persons)
    cohort.ledger_path.write_text(ledger.model_dump_json(indent=1), encoding="utf-8")
    if ledger.by_visit:
        phrases = np.union1d(np.load(stored_cohort.folder / _PHRASES), np.load(cohort.folder / _PHRASES))
        np.save(cohort.folder / _PHRASES, phrases)


def _redact_reasons(counts: dict[str, int]) -> dict[str, int]:
    redacted_counts: dict[str, int] = {}
    for reason, count in counts.items():
        reason = redact_condition(reason) if reason.startswith("fails ") else reason
        redacted_counts[reason] = redacted_counts.get(reason, 0) + count
    return redacted_counts


def _write_visits(stored_cohort: Cohort, real_directory: Path, source_directory: Path) -> dict[str, Any]:
    """Returns the settings that describe the written tables."""

    def scan_table(name: str, *splits: str) -> str:
        paths = ", ".join(file_literal(real_directory / split / f"{name}.parquet") for split in splits)
        return f"read_parquet([{paths}], hive_partitioning = false)"

    queries = {split: f"SELECT {_VISIT_KEYS} FROM {scan_table('visits', split)}" for split in SPLITS}
    for code_type in TYPES:
        rows = f"{scan_table('codes', *SPLITS)} WHERE type = {literal(code_type)}"
        queries[code_type] = f"SELECT {_VISIT_KEYS}, code FROM {rows}"
    # A note of one paragraph under its heading. `prepare` joins a visit's notes and cuts them again.
    queries["notes"] = f"SELECT {_VISIT_KEYS}, paragraph || ': ' || text AS text FROM {scan_table('reports', *SPLITS)}"
    with scratch_database(source_directory) as db:
        for name, query in queries.items():
            write_parquet(db, query, source_directory / f"{name}.parquet")
    labels, code_sources = VisitCohort(stored_cohort.folder).outline.vocabulary.labels, []
    for code_type in TYPES:
        code_source: dict[str, Any] = {"type": code_type, "file": code_type, "columns": ["code"]}
        if type_labels := labels.get(code_type):
            # `prepare` looks a label up by the code without its system prefix.
            pairs = [{"code": code.rpartition(":")[2], "label": label} for code, label in type_labels.items()]
            pq.write_table(pa.Table.from_pylist(pairs), source_directory / f"{code_type}_labels.parquet")
            code_source["labels"] = {"file": f"{code_type}_labels", "key": "code", "value": "label"}
        code_sources.append(code_source)
    return {
        "stays": {"file": "train", "id": "visit_id", "person": "person"},
        "cohort": {},
        "tasks": {},
        "visits.order": ["visit"],
        "visits.splits": {split: [split] for split in SPLITS},
        "codes": code_sources,
        "notes": {"files": ["notes"], "text": "text", "headings": {name: [name] for name in PARAGRAPHS}},
    }
