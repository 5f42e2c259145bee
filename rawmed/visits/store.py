"""A prepared visit cohort on disk."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from rawmed.cohort.store import Cohort
from rawmed.spec.visits import PARAGRAPHS
from rawmed.visits.records import SCHEMAS, Patients, Vocabulary, visit_places


class Outline(BaseModel):
    vocabulary: Vocabulary  # what enough persons share, and the markers
    max_visits: int
    max_codes: list[int]  # of each type in a visit
    coverage: dict[str, float]  # the share of visits with a code of each type, or with each paragraph
    has_reports: bool


class VisitCohort(Cohort):
    @cached_property
    def outline(self) -> Outline:
        return Outline.model_validate_json(self.layout_path.read_bytes())

    @cached_property
    def rare_phrases(self) -> NDArray[np.uint64]:
        return np.load(self.folder / "phrases.npy", mmap_mode="r")

    def table(self, split: str, name: str) -> pa.Table:
        """Protected: rare codes are markers, and persons have no more visits than enough others."""
        return pq.read_table(self.folder / split / f"{name}.parquet").cast(SCHEMAS[name])

    def patients(self, split: str) -> Patients:
        return Patients.of(self.table(split, "visits"), self.table(split, "codes"), self.outline.vocabulary)

    def paragraphs(self, split: str) -> dict[int, list[str]]:
        """By the visit's place in the split. One with no note is absent."""
        return paragraphs_by_visit(self.table(split, "visits"), self.table(split, "reports"))


def paragraphs_by_visit(visits: pa.Table, reports: pa.Table) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    columns = visit_places(visits, reports).tolist(), reports["paragraph"].to_pylist(), reports["text"].to_pylist()
    for place, name, text in zip(*columns, strict=True):
        found.setdefault(place, [""] * len(PARAGRAPHS))[PARAGRAPHS.index(name)] = text
    return found
