"""Wholly new persons from the UCI diabetes data, with ablations and baselines: python -m bench.visits.codes DATA_DIR"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import rawmed
from bench.measuring import CACHE, record
from bench.visits import baselines
from rawmed.evaluation.results import Metrics
from rawmed.runs.folder import Run
from rawmed.visits.store import VisitCohort

FOLDER = CACHE / "uci"
VARIANTS = {
    "MSIC": {"train.max_minutes": 30},
    "MSIC, as long as the ablations": {},
    "no health state": {"visits.health_state": False},
    "no multi-visit": {"visits.multi_visit": False},
    "a sigmoid for each code": {"visits.decoder": "independent"},
}
BASELINES = {"independent frequencies": baselines.independent, "LSTM+MLP": baselines.lstm_mlp}
FIGURES = ("unigram", "bigram", "sequential_bigram", "dimension_wise", "lift", "sequential_lift", "visit_count")
FIGURES += ("recommendation_f1", "membership_accuracy")


def row(report, side="synthetic"):
    figures = {name: Metrics.read(report).figure(name, side).value for name in FIGURES}
    return {name: round(value, 4) for name, value in figures.items() if value is not None}


def trained(data, name):
    settings = {"train.max_minutes": 2} | VARIANTS[name]
    rawmed.run("uci-diabetes", data / "uci-diabetes-130", FOLDER / name, settings=settings)
    seconds = Run.open(FOLDER / name).stamp("model").summary["seconds"]
    return row(FOLDER / name / "report") | {"training_seconds": round(seconds)}


def baseline(run, name):
    cohort, folder = VisitCohort(run.folder("cohort")), FOLDER / name / "synthetic"
    if not Metrics.read(folder.with_name("report")):
        patients = BASELINES[name](cohort, run.spec, cohort.ledger.size)
        folder.mkdir(parents=True, exist_ok=True)
        for table, found in patients.tables(np.arange(len(patients)) + 1, cohort.outline.vocabulary).items():
            pq.write_table(found, folder / f"{table}.parquet")
        rawmed.evaluate(run.path, synthetic=folder, out=folder.with_name("report"))
    return row(folder.with_name("report"))


def main(data):
    rows, run = {"MSIC": trained(data, "MSIC")}, Run.open(FOLDER / "MSIC")
    rows |= {side: row(run.report, side) for side in ("held_out", "real")}
    for name in [*BASELINES, *list(VARIANTS)[1:]]:
        rows[name] = baseline(run, name) if name in BASELINES else trained(data, name)
        record("visits", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
