"""Persons with their visits' codes, as tables and as a sparse matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from rawmed.cohort.layout import TEXT_MARKER
from rawmed.spec.visits import TYPES
from rawmed.tables.facts import Facts, joined

_KEY = {"person": pa.int64(), "visit": pa.int64()}
SCHEMAS = {
    "visits": pa.schema(_KEY),
    "codes": pa.schema(_KEY | {"type": pa.string(), "code": pa.string()}),
    "reports": pa.schema(_KEY | {"paragraph": pa.string(), "text": pa.string()}),
}
SYMPTOMS, DIAGNOSES, MEDICATIONS = KINDS = range(len(TYPES))


class Vocabulary(BaseModel):
    """Codes are numbered across the types, and within one from the commonest."""

    codes: list[list[str]]
    labels: dict[str, dict[str, str]] = {}  # type -> code -> its name

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        counts = rows.group_by(["type", "code"]).aggregate([([], "count_all")])
        counts = counts.sort_by([("count_all", "descending"), ("code", "ascending")])
        return cls(codes=[counts.filter(pc.field("type") == name)["code"].to_pylist() for name in TYPES])

    def __len__(self) -> int:
        return sum(map(len, self.codes))

    def span(self, kind: int) -> slice:
        first = sum(map(len, self.codes[:kind]))
        return slice(first, first + len(self.codes[kind]))

    @cached_property
    def table(self) -> pa.Table:
        types = [name for name, codes in zip(TYPES, self.codes, strict=True) for _ in codes]
        return pa.table(
            [types, [code for codes in self.codes for code in codes]], schema=pa.schema(list(SCHEMAS["codes"])[2:])
        )

    @cached_property
    def names(self) -> list[str]:
        return [self.labels.get(row["type"], {}).get(row["code"], row["code"]) for row in self.table.to_pylist()]

    def ids(self, rows: pa.Table, marked: bool = True, any_case: bool = True) -> NDArray[np.int64]:
        """An unknown code is its type's marker if `marked` and there is one, and otherwise -1."""
        known = joined("", self.table.columns, len(self)).combine_chunks()
        wanted = joined("", [rows["type"], rows["code"]], len(rows))
        found = pc.index_in(wanted, known)
        if any_case and found.null_count:
            found = pc.coalesce(found, pc.index_in(pc.utf8_lower(wanted), pc.utf8_lower(known)))
        if marked and found.null_count:
            markers = joined("", [rows["type"], pa.repeat(TEXT_MARKER, len(rows))], len(rows))
            found = pc.coalesce(found, pc.index_in(markers, known))
        return found.fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Patients:
    """Visits lie person after person, each person's in order."""

    lengths: NDArray[np.int64]
    codes: sparse.csr_array  # [visits, codes], of ones

    @classmethod
    def of(cls, visits: pa.Table, codes: pa.Table, vocabulary: Vocabulary) -> Self:
        """`visits` must be sorted, and have every visit of `codes`."""
        rows, ids = visit_places(visits, codes), vocabulary.ids(codes)
        lengths = np.unique(visits["person"].to_numpy(), return_counts=True)[1]
        return cls.of_pairs(lengths, rows[ids >= 0], ids[ids >= 0], len(vocabulary))

    @classmethod
    def of_pairs(cls, lengths: NDArray[np.int64], visits: NDArray[np.int64], ids: NDArray[np.int64], size: int) -> Self:
        held = sparse.csr_array((np.ones(len(ids), np.float32), (visits, ids)), (int(lengths.sum()), size))
        held.data[:] = 1
        return cls(lengths, held)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def numbers(self) -> NDArray[np.int64]:
        """Of each visit among its person's, from 0."""
        return np.arange(len(self.owners)) - self.starts[self.owners]

    @cached_property
    def pooled(self) -> sparse.csr_array:
        """[persons, codes]: what each ever had."""
        visits, ids = self.codes.nonzero()
        return Patients.of_pairs(np.ones(len(self), np.int64), self.owners[visits], ids, self.codes.shape[1]).codes

    def facts(self) -> Facts:
        persons, ids = self.pooled.nonzero()
        return Facts(persons.astype(np.int64), pa.chunked_array([pa.array(ids).cast(pa.string())]))

    def visits_of(self, persons: NDArray[np.int64]) -> NDArray[np.int64]:
        lengths = self.lengths[persons]
        return np.repeat(self.starts[persons] - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())

    def take(self, persons: NDArray[np.int64]) -> "Patients":
        return Patients(self.lengths[persons], self.codes[self.visits_of(persons)])

    def padded(self, span: slice, most: int) -> NDArray[np.int64]:
        """[visits, most codes]: the first `most` of one type, counted within it and followed by -1."""
        own = self.codes[:, span].sorted_indices()
        sizes = np.diff(own.indptr)
        sets = np.full((len(sizes), sizes.max(initial=0)), -1)
        sets[np.arange(sets.shape[1]) < sizes[:, None]] = own.indices
        return sets[:, :most]

    def tables(self, persons: NDArray[np.int64], vocabulary: Vocabulary) -> dict[str, pa.Table]:
        """With the given ids of the persons."""
        visits = pa.table([persons[self.owners], self.numbers + 1], schema=SCHEMAS["visits"])
        rows, ids = self.codes.sorted_indices().nonzero()
        codes = pa.table([*visits.take(rows).columns, *vocabulary.table.take(ids).columns], schema=SCHEMAS["codes"])
        return {"visits": visits, "codes": codes}


def visit_places(visits: pa.Table, rows: pa.Table) -> NDArray[np.int64]:
    ours, theirs = (own["person"].to_numpy() + 1j * own["visit"].to_numpy() for own in (rows, visits))
    return np.searchsorted(theirs, ours)
