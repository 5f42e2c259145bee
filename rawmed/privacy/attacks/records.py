"""Records as sets of features: the one representation that every attack reads."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rawmed.kernels.nearest_set import nearest_set

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Records:
    """A record is a stay, or all visits of a person. Matrices are binary, [record_count, feature_count]."""

    person_ids: Indices
    facts: sparse.csr_array  # (table, item, main value)
    values: sparse.csr_array  # items and (item, main value) pairs; each cell of a table without items
    cells: sparse.csr_array | None  # `values`, all other columns, times and attributes; None if there are no others
    bins: sparse.csr_array  # `values` and attributes, with numbers in coarse bins
    grid: sparse.csr_array | None  # (event index, column, value); None if events have no order
    known_facts: sparse.csr_array  # facts about the most common items
    hidden_items: sparse.csr_array  # all other items
    attributes: Indices  # [record_count, attribute_count] category indices; -1 is null

    def __len__(self) -> int:
        return len(self.person_ids)

    def take(self, record_indices: Indices) -> "Records":
        arrays = {field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None}
        return replace(self, **{name: array[record_indices] for name, array in arrays.items()})

    @cached_property
    def person_indices(self) -> Indices:
        """For each record, its person's index from 0, in the order of `person_ids`."""
        return np.unique(self.person_ids, return_inverse=True)[1]

    @cached_property
    def person_count(self) -> int:
        return int(self.person_indices.max(initial=-1)) + 1

    def merge_by_person(self, features: sparse.csr_array) -> sparse.csr_array:
        """[person_count, feature_count]: the union of each person's records."""
        if self.person_count == len(self):
            return features[np.argsort(self.person_indices)]
        assignment = build_matrix(self.person_indices, np.arange(len(self)), (self.person_count, len(self)))
        return (assignment @ features).sign()

    def sum_by_person(self, record_values: Floats) -> Floats:
        return np.bincount(self.person_indices, record_values, self.person_count)

    def max_by_person(self, record_scores: Floats) -> Floats:
        """The first axis of `record_scores` is the record."""
        person_scores = np.full((self.person_count, *record_scores.shape[1:]), -np.inf)
        np.maximum.at(person_scores, self.person_indices, record_scores)
        return person_scores


def build_matrix(row_indices: NDArray, column_indices: NDArray, shape: tuple[int, int]) -> sparse.csr_array:
    """A matrix with a one at each of the index pairs, which may repeat."""
    coordinates = row_indices.astype(np.int32), column_indices.astype(np.int32)
    return sparse.csr_array((np.ones(len(row_indices), np.float32), coordinates), shape).sign()


def count_by_feature(features: sparse.csr_array) -> Indices:
    return np.bincount(features.indices, minlength=features.shape[1])


def find_nearest(
    queries: sparse.csr_array, candidates: sparse.csr_array, jaccard: bool = True
) -> tuple[Indices, Floats]:
    """For each query, the nearest candidate's index and their Jaccard similarity, or minus their Hamming distance."""
    query_sizes, candidate_sizes = (np.diff(matrix.indptr).astype(np.float32) for matrix in (queries, candidates))
    if jaccard:  # two empty sets would give 0 / 0
        query_sizes = query_sizes.clip(min=1)
    indices, scores = nearest_set(queries, query_sizes, candidates.T.tocsr(), candidate_sizes, jaccard)
    return indices, scores.astype(np.float64)
