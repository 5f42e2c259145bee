"""Whole databases, drafted by `init` with no preset and no edit: python -m bench.databases DATA_DIR [NAME ...]

Finished runs are kept in bench/.cache.
"""

import sys
from pathlib import Path

import rawmed
from bench.measuring import CACHE, record
from rawmed.evaluation.results import Metrics
from rawmed.tables.manifest import Manifest

FOLDER = CACHE / "databases"
DRAFTED = {
    "eicu": ("eicu-crd-demo-2.0.1", 14),  # with its minutes of training
    "mimic-iv": ("mimic-iv-demo-2.2", 30),
    "challenge-2012": ("challenge-2012", 30),
    "challenge-2019": ("challenge-2019", 2),
    "meds": ("mimic-iv-demo-meds-0.0.1", 30),
}
FIGURES = ("cde", "icde", "pcc", "time_gap", "event_count", "discriminator_auroc", "membership_auroc")
ADDED = ("admissiondx", "allergy", "careplangeneral", "diagnosis", "intakeoutput", "nurseassessment", "nursecare")
ADDED += ("pasthistory", "respiratorycharting", "treatment", "vitalaperiodic", "vitalperiodic")


def drafted(data, name):
    folder, minutes = DRAFTED[name]
    if not (file := FOLDER / f"{name}.toml").exists():
        rawmed.init(data / folder, file, presets=False)
    return rawmed.load_spec(file, {"train.max_minutes": minutes}), data / folder


def widened(data, added):
    """The eICU preset's cohort, window and tables, with more tables as `init` drafts them."""
    (whole, folder), preset = drafted(data, "eicu"), rawmed.load_spec("eicu", {"train.max_minutes": 8})
    return preset.model_copy(update={"events": preset.events | {name: whole.events[name] for name in added}}), folder


def row(run):
    metrics, tables = Metrics.read(run / "report"), Manifest.read(run / "synthetic").tables
    found = {name: metrics.summary[name] for name in FIGURES}
    found["rules_alone_icde"] = metrics.figure("icde", "protected").value
    gaps = [
        abs(own.real_null_rate - own.null_rate)
        for own in metrics.columns
        if None not in (own.real_null_rate, own.null_rate)
    ]
    found["worst_null_rate_gap"] = max(gaps)
    # The preset's own columns, so that a wider run is scored on just what the narrow one is.
    narrow = Metrics.read(FOLDER / "eicu-narrow" / "report")
    shared = {(own.table, own.column) for own in narrow.columns} if narrow else set()
    scores = [own.icde["synthetic"].value for own in metrics.columns if (own.table, own.column) in shared]
    if scores := [score for score in scores if score is not None]:
        found["icde_of_original_tables"] = sum(scores) / len(scores)
    found = {name: value and round(value, 4) for name, value in found.items()}
    empty = [name for name, table in tables.items() if not table.rows]
    return found | {
        "tables": len(tables),
        "empty": empty,
        "rows": sum(table.rows for table in tables.values()),
        "safe": metrics.verdicts["safe"].outcome,
    }


def main(data, names):
    for name in names:
        spec, folder = drafted(data, name) if name in DRAFTED else widened(data, ADDED if name == "eicu-wide" else ())
        rawmed.run(spec, folder, FOLDER / name)
    record("databases", {run.parent.name: row(run.parent) for run in sorted(FOLDER.glob("*/report"))})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["eicu-narrow", "eicu-wide", *DRAFTED])
