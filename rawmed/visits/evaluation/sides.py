"""The sets of persons that are compared, over one vocabulary."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rawmed.cohort.layout import TEXT_MARKER
from rawmed.runs.folder import Run
from rawmed.visits.reading import read_visits
from rawmed.visits.records import SCHEMAS, Patients, Vocabulary
from rawmed.visits.store import VisitCohort, paragraphs_by_visit

Tables = dict[str, pa.Table]


class Sides:
    """`real` is the training split, `held_out` all other real persons, and `protected` the training split as learnt."""

    def __init__(self, run: Run, synthetic: Path) -> None:
        self.spec, self.cohort, self.seed = (
            run.spec,
            VisitCohort(run.folder("cohort")),
            run.spec.seed_of(run.spec.evaluate),
        )
        self.synthetic_directory = synthetic
        reading = run.spec.reading.model_copy(update={"encoding": "utf-8", "decimal": None})
        self.tables = {
            "real": _real(run, "train"),
            "synthetic": read_visits(synthetic, reading, run.scratch),
            "held_out": _real(run, "valid", "test"),
            "protected": {name: self.cohort.table("train", name) for name in SCHEMAS},
        }
        for own in self.tables.values():  # a marker is no code; the codes behind it count as missing
            own["codes"] = own["codes"].filter(pc.field("code") != TEXT_MARKER)
        self.vocabulary = Vocabulary.of(pa.concat_tables(own["codes"] for own in self.tables.values()))
        self.patients = {
            side: Patients.of(own["visits"], own["codes"], self.vocabulary) for side, own in self.tables.items()
        }
        self.shared = self.cohort.outline.vocabulary.ids(self.vocabulary.table, marked=False, any_case=False) >= 0

    def sample(self, side: str, persons: int) -> Patients:
        patients = self.patients[side]
        return patients.take(np.random.default_rng(self.seed).permutation(len(patients))[:persons])

    def reports(self, side: str) -> dict[int, list[str]]:
        return paragraphs_by_visit(self.tables[side]["visits"], self.tables[side]["reports"])


def _real(run: Run, *splits: str) -> Tables:
    tables = {
        name: pa.concat_tables(
            pq.read_table(run.real / split / f"{name}.parquet").cast(SCHEMAS[name]) for split in splits
        )
        for name in SCHEMAS
    }
    return {name: rows.sort_by([("person", "ascending"), ("visit", "ascending")]) for name, rows in tables.items()}
