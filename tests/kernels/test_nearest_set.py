import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from rawmed.kernels.native import INSTRUCTION_SETS
from rawmed.kernels.nearest_set import nearest_set, reference


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@given(count=st.integers(0, 20), others=st.integers(1, 70), members=st.integers(1, 30), jaccard=st.booleans())
def test_matches_the_reference_ties_included(isa, count, others, members, jaccard):
    random = np.random.default_rng(count + others)
    sets, holders = ((random.random(size) < 0.3).astype(np.float32) for size in ((count, members), (members, others)))
    arguments = sparse.csr_array(sets), sets.sum(1) + 1, sparse.csr_array(holders), holders.sum(0), jaccard
    np.testing.assert_array_equal(nearest_set(*arguments, isa), reference(*arguments))
