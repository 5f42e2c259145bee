"""How often codes and pairs of codes occur: the paper's Table 1, and the lift that frequencies alone cannot give."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import ks_2samp

from rawmed.evaluation.figures import Figure, Floats
from rawmed.evaluation.suppression import count_persons
from rawmed.visits.records import Patients

_LEAST_EXPECTED = 5  # visits with a pair, had its codes nothing to do with each other; below this a lift is noise
_MOST_LIFT_CODES = 2000


class Frequencies:
    def __init__(self, patients: Patients) -> None:
        self.patients, self.visits = patients, patients.codes.astype(np.float64)
        self.returns = np.flatnonzero(patients.numbers > 0)

    def sides(self, name: str) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The visits from which a pair's first and second codes come, row by row."""
        return (
            (self.visits[self.returns - 1], self.visits[self.returns])
            if name == "sequential_bigram"
            else (self.visits, self.visits)
        )

    def count_persons(self, name: str, codes: NDArray[np.int64]) -> int:
        """The persons that have one of `codes`, or a pair of them if the measure `name` counts pairs."""
        first_counts, second_counts = (visits[:, codes].sum(1) for visits in self.sides(name))
        owners = self.patients.owners[self.returns] if name == "sequential_bigram" else self.patients.owners
        return count_persons(owners[(first_counts >= 1) & (second_counts >= 1 + (name == "bigram"))])

    @cached_property
    def shares(self) -> dict[str, sparse.csr_array]:
        """Each measure as a matrix, with a row for each code."""
        pairs = {}
        for name in ("bigram", "sequential_bigram"):
            first, second = self.sides(name)
            pairs[name] = sparse.csr_array(first.T @ second / max(1, first.shape[0]))
        singles = {"unigram": self.visits, "dimension_wise": self.patients.pooled}
        diagonals = {name: sparse.diags_array(held.mean(0), format="csr") for name, held in singles.items()}
        return diagonals | pairs | {"bigram": sparse.triu(pairs["bigram"], 1, "csr")}


def aligned(
    real: Frequencies, other: Frequencies, name: str, span: slice
) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats, Floats]:
    """Each pair that either side has, with both its shares."""
    both = sparse.coo_array(real.shares[name][span, span] + 1j * other.shares[name][span, span])
    both.eliminate_zeros()
    return both.row + span.start, both.col + span.start, both.data.real, both.data.imag


def agreement(real: Frequencies, other: Frequencies, name: str, span: slice) -> Figure:
    """R², with the real shares as the truth; for the dimension-wise score, Pearson's r."""
    *_, ours, theirs = aligned(real, other, name, span)
    if len(ours) < 2 or not ours.std():
        return Figure(note="too few codes or visits")
    if name == "dimension_wise":
        return _correlation(ours, theirs)
    return Figure(value=1 - np.square(ours - theirs).mean() / ours.var())


def lift_correlation(real: Frequencies, other: Frequencies, name: str, codes: NDArray[np.int64]) -> Figure:
    """Pearson's r between the two sides' log lifts, over the pairs of `codes` that are common enough to have one."""
    codes = codes[np.argsort(-real.shares["unigram"].diagonal()[codes], kind="stable")][:_MOST_LIFT_CODES]

    def counts(side: Frequencies) -> tuple[Floats, Floats]:
        first, second = (held[:, codes] for held in side.sides(name))
        return (first.T @ second).toarray(), np.outer(first.sum(0), second.sum(0)) / max(1, first.shape[0])

    ours, theirs = counts(real), counts(other)
    scored = ours[1] >= _LEAST_EXPECTED
    scored = np.triu(scored, 1) if name == "bigram" else scored
    if scored.sum() < 10:
        return Figure(note="too few common pairs")
    return _correlation(*(np.log((found + 0.5) / (expected + 0.5))[scored] for found, expected in (ours, theirs)))


def visit_count(real: Patients, other: Patients) -> Figure:
    return Figure(value=ks_2samp(real.lengths, other.lengths, method="asymp").statistic)


def _correlation(ours: Floats, theirs: Floats) -> Figure:
    return Figure(value=np.corrcoef(ours, theirs)[0, 1] if ours.std() and theirs.std() else 0)
