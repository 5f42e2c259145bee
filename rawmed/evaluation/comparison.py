"""The sides of one evaluation, with their samples and statistics made once, when first needed."""

from functools import cache, cached_property
from pathlib import Path

import numpy as np

from rawmed.cohort.sql import Database
from rawmed.cohort.store import Cohort
from rawmed.cohort.table_loader import TableLoader
from rawmed.evaluation.partials import Statistics, statistics_of
from rawmed.evaluation.person_counts import PersonCounts, find_common_codes
from rawmed.evaluation.sample import Code, Sample
from rawmed.evaluation.sides import Side, protected_side, real_side, synthetic_side
from rawmed.evaluation.suppression import is_small_cell
from rawmed.runs.folder import Run

REFERENCES = ("held_out", "protected")


class Comparison:
    """`real` is the training split, `held_out` all other real stays, and `protected` the training split as learnt."""

    def __init__(self, db: Database, run: Run, synthetic: Path, scratch: Path, parts: int | None = None) -> None:
        self.db, self.spec, self.cohort, self.folder, self.scratch = (
            db,
            run.spec,
            Cohort(run.folder("cohort")),
            synthetic,
            scratch,
        )
        self.layout, self.seed = self.cohort.layout, run.spec.seed_of(run.spec.evaluate)
        reading = self.spec.reading.model_copy(update={"encoding": "utf-8", "decimal": None})
        self.loader = TableLoader(db, synthetic, reading, self.cohort.get_output_schemas())
        self.sides: dict[str, Side] = {
            "synthetic": synthetic_side(self.loader, self.layout, scratch / "synthetic", parts),
            "real": real_side(db, self.layout, [run.real / "train"], scratch / "real", parts),
            "held_out": real_side(
                db, self.layout, [run.real / "valid", run.real / "test"], scratch / "held_out", parts
            ),
        }
        self.sides["protected"] = protected_side(db, self.cohort, self.sides["real"], scratch / "protected")
        self.labels = {table.name: self.cohort.labels(table) for table in self.layout.events}
        self.sample, self.statistics = cache(self._sample), cache(self._statistics)
        self.min_persons, self.count_persons = self.spec.privacy.min_persons, cache(self._count_persons)

    def _sample(self, side: str) -> Sample:
        return Sample.draw(self.sides[side], self.spec.evaluate.max_stays, self.seed)

    def _statistics(self, side: str) -> Statistics:
        return statistics_of(self.sides[side])

    def _count_persons(self, dataset_name: str, table_name: str) -> PersonCounts:
        return PersonCounts(self.db, self.sides[dataset_name], self.layout.table(table_name), self.min_persons)

    @staticmethod
    def get_real_datasets(dataset_name: str) -> tuple[str, ...]:
        """The datasets of real persons that a comparison of `dataset_name` with the training split reads."""
        return ("real", dataset_name) if dataset_name in REFERENCES else ("real",)

    @cached_property
    def unscored(self) -> set[tuple[str, str]]:
        """Columns that some training persons fill, but too few to be learnt or shown."""
        return {
            (table.name, name)
            for table in self.layout.events
            for name, person_count in self.count_persons("real", table.name).count_values().items()
            if name != table.item and is_small_cell(person_count, self.min_persons)
        }

    @cached_property
    def _allowed(self) -> set[Code]:
        side = self.sides["protected"]
        return {code for table in side.tables for code in find_common_codes(self.db, side, table, self.min_persons)}

    @cached_property
    def _common_real_codes(self) -> set[Code]:
        sample = self.sample("real")
        readings = sample.readings
        pairs = np.unique(sample.persons[readings.stays] * len(readings.names) + readings.codes)
        person_counts = np.bincount(pairs % max(1, len(readings.names)))
        return {readings.names[index] for index in np.flatnonzero(person_counts >= self.min_persons)}

    def showable(self, code: Code) -> bool:
        """Whether the privacy rules let this item, or this category with it, be named."""
        return code in self._allowed

    def is_reportable(self, code: Code) -> bool:
        """Whether a statistic of the real sample's readings of `code` may be shown.

        Generalization can make a code showable that few persons have in the source.
        """
        return self.showable(code) and code in self._common_real_codes

    def title(self, code: Code) -> str:
        label = self.labels[code.table].get(code.item or "", code.item)
        return f"{code.table}: " + " ".join(part for part in (label, code.column, code.category) if part)
