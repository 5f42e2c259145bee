"""A stay as the set of its (table, item, main value) facts, and the search for the most similar such set."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from rawmed.cohort.layout import STAY, Table
from rawmed.kernels.nearest_set import nearest_set

NEAR = 0.8  # the Jaccard similarity from which a stay may be a copy
DISTINCTIVE_FACTS = 10  # stays with fewer facts can repeat each other by chance
_CONTAINED_FRACTION = 0.95  # of the smaller stay's facts; a stay that contains another may be a copy too
# Each fold yields a neighbour. What the one of this rank also has is common, even if a stay is registered three times.
_FOLD_COUNT, _BASELINE_RANK = 8, 4
_MIN_SPECIFIC_FACTS = 3


def joined(prefix: str, columns: Sequence[pa.Array | pa.ChunkedArray], rows: int) -> pa.ChunkedArray:
    """One text for each row, which differs whenever any cell does."""
    cells = [column.cast(pa.string()).fill_null("") for column in columns]
    return pc.binary_join_element_wise(pa.chunked_array([pa.repeat(prefix, rows)]), *cells, "\x1f")


class Facts(NamedTuple):
    stays: NDArray[np.int64]
    texts: pa.ChunkedArray

    @classmethod
    def of(cls, tables: Sequence[Table], events: Sequence[pa.Table]) -> Self:
        parts = []
        for table, rows in zip(tables, events, strict=True):
            # A table with no items has no one main value, so its whole row is the fact.
            columns = [table.column(table.item), table.main_value] if table.item else table.generated
            cells = [rows[column.name] for column in columns if column]
            parts.append(cls(rows[STAY].to_numpy(), joined(table.name, cells, len(rows))))
        return cls.joining(parts)

    @classmethod
    def joining(cls, parts: Sequence["Facts"]) -> Self:
        texts = pa.chunked_array([chunk for part in parts for chunk in part.texts.chunks], pa.string())
        return cls(np.concatenate([part.stays for part in parts]), texts)

    def select_stays(self, stays: NDArray[np.int64]) -> "Facts":
        mask = np.isin(self.stays, stays)
        return Facts(self.stays[mask], self.texts.filter(mask))

    def matrix(self, known: pa.Array) -> tuple[NDArray[np.int64], sparse.csr_array]:
        """The stays, and a 0/1 matrix of their facts. Facts that are not `known` take the last columns."""
        stays, rows = np.unique(self.stays, return_inverse=True)
        values = pa.concat_arrays([known, self.texts.filter(pc.invert(pc.is_in(self.texts, known))).unique()])
        columns = pc.index_in(self.texts, values).to_numpy()
        held = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(stays), len(values)))
        held.data[:] = 1
        return stays, held


class Matches(NamedTuple):
    """For each stay that has facts: their number, its most similar stay, and how similar that is."""

    stays: NDArray[np.int64]
    sizes: NDArray[np.float32]
    neighbours: NDArray[np.int64]
    scores: NDArray[np.float32]
    # In nats: how improbable by chance the facts are that a possible copy shares with its neighbour alone; else 0.
    surprisals: NDArray[np.float64]

    def of_all(self, stays: int) -> NDArray[np.float64]:
        """The scores of the stays numbered from 0; one with no facts gets 0."""
        scores = np.zeros(stays)
        scores[self.stays] = self.scores
        return scores


class Neighbours:
    """Stays among which to find the one most like another."""

    def __init__(self, facts: Facts) -> None:
        self._known = facts.texts.unique()
        self._stays, self._sets = facts.matrix(self._known)
        self._sizes, stay_count = np.diff(self._sets.indptr).astype(np.float32), len(self._stays)
        self._folds = [np.arange(first, stay_count, _FOLD_COUNT) for first in range(min(_FOLD_COUNT, stay_count))]
        self._posting_lists = [self._sets[fold].T.tocsr() for fold in self._folds]
        self._fact_surprisals = -np.log(np.bincount(self._sets.indices) / stay_count)

    def nearest(self, facts: Facts) -> Matches:
        """The score is the Jaccard similarity."""
        stays, sets = facts.matrix(self._known)
        sizes, sets = np.diff(sets.indptr).astype(np.float32), sets[:, : len(self._known)]
        surprisals = np.zeros(len(stays))
        if not self._folds:
            return Matches(stays, sizes, np.zeros(len(stays), np.int64), np.zeros(len(stays), np.float32), surprisals)
        ranked_indices, scores = self._search_folds(sets, sizes)
        nearest, baselines = ranked_indices[0], ranked_indices[:_BASELINE_RANK][-1]
        shared_counts = scores / (1 + scores) * (sizes + self._sizes[nearest])
        min_sizes = np.minimum(sizes, self._sizes[nearest])
        is_contained = (min_sizes >= DISTINCTIVE_FACTS) & (shared_counts >= _CONTAINED_FRACTION * min_sizes)
        candidates = np.flatnonzero((scores >= NEAR) | is_contained)
        # Facts that the baseline neighbour also has do not count, so a common protocol is no evidence of copying.
        shared = sets[candidates] * self._sets[nearest[candidates]]
        specific = shared - shared * self._sets[baselines[candidates]]
        surprisals[candidates] = (specific @ self._fact_surprisals) * (specific.sum(1) >= _MIN_SPECIFIC_FACTS)
        return Matches(stays, sizes, self._stays[nearest], scores, surprisals)

    def _search_folds(
        self, sets: sparse.csr_array, sizes: NDArray[np.float32]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """[fold_count, set_count] indices of each fold's nearest stay, the nearest first, and the highest scores."""
        indices, scores = [], []
        for fold, posting_lists in zip(self._folds, self._posting_lists, strict=True):
            fold_indices, fold_scores = nearest_set(sets, sizes, posting_lists, self._sizes[fold], True)
            indices.append(fold[fold_indices])
            scores.append(fold_scores)
        order = np.argsort(-np.stack(scores), axis=0, kind="stable")
        return np.take_along_axis(np.stack(indices), order, 0), np.max(scores, 0)
