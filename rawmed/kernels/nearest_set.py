"""The most similar of many sets, for the copy filter and the attacks. It runs on the processor, without PyTorch."""

from importlib import import_module

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_extension = import_module("rawmed.kernels._native")
Sizes = NDArray[np.float32]
Nearest = tuple[NDArray[np.int64], NDArray[np.float32]]


def reference(sets: sparse.csr_array, sizes: Sizes, holders: sparse.csr_array, others: Sizes, jaccard: bool) -> Nearest:
    """For each of `sets` [count, members], the first nearest column of `holders` [members, others], and its score.

    The score is the Jaccard similarity, or minus the Hamming distance. `sizes` also count members that no other has.
    """
    shared = (sets @ holders).toarray()
    either = sizes[:, None] + others - shared
    scores = shared / either if jaccard else shared - either
    return scores.argmax(1), scores.max(1)


def nearest_set(
    sets: sparse.csr_array,
    sizes: Sizes,
    holders: sparse.csr_array,
    others: Sizes,
    jaccard: bool,
    isa: str | None = None,
) -> Nearest:
    index = holders.indptr, holders.indices.astype(np.int32, copy=False), others
    return _extension.nearest_set(
        sets.indptr, sets.indices, sizes, *index, jaccard, isa or _extension.instruction_sets()[-1]
    )
