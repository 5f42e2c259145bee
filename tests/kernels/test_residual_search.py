import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rawmed.kernels.native import INSTRUCTION_SETS
from rawmed.kernels.residual_search import on_cpu, reference, residual_search


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@given(
    count=st.integers(0, 130) | st.integers(256, 300),
    width=st.integers(1, 70),
    entries=st.integers(1, 100),
    depth=st.integers(1, 4),
)
def test_matches_the_reference_ties_included(isa, count, width, entries, depth):
    torch.manual_seed(count)
    # Small whole numbers make the arithmetic exact and ties common.
    vectors, codebook = torch.randint(-4, 5, (count, width)).float(), torch.randint(-2, 3, (entries, width)).float()
    assert torch.equal(on_cpu(vectors, codebook, depth, isa), reference(vectors, codebook, depth))


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_finds_the_nearest_entry_at_the_papers_size(isa):
    torch.manual_seed(0)
    vectors, codebook = torch.randn(256, 301).T, torch.randn(1024, 256)
    codes = on_cpu(vectors, codebook, 2, isa)
    residuals = vectors.double()
    for chosen in codes.T:
        distances = torch.cdist(residuals, codebook.double())
        torch.testing.assert_close(distances[torch.arange(301), chosen], distances.min(1).values, atol=1e-4, rtol=0)
        residuals = residuals - codebook[chosen]


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@given(
    width=st.sampled_from([32, 33, 100, 255, 384]),
    entries=st.integers(1, 150),
    spread=st.sampled_from([0, 1, 3]),
    spiky=st.booleans(),
    offset=st.sampled_from([0.0, 5.0]),
)
def test_the_shortlist_loses_no_nearer_entry(isa, width, entries, spread, spiky, offset):
    """Entries of very different lengths, single large cells, and entries that are all nearly parallel."""
    torch.manual_seed(width + entries)
    vectors, codebook = (
        (torch.randn(rows, width) ** (7 if spiky else 1) + offset) * (spread * torch.randn(rows, 1)).exp()
        for rows in (263, entries)
    )
    vectors[0], vectors[1], codebook[-1] = 0, codebook[0], 0
    scores = vectors.double() @ codebook.double().T - codebook.double().square().sum(1) / 2
    chosen = on_cpu(vectors, codebook, 1, isa)
    loss = scores.max(1).values - scores.gather(1, chosen)[:, 0]
    assert (loss <= 1e-5 * vectors.norm(dim=1) * codebook.norm(dim=1)[chosen[:, 0]]).all()


def test_refuses_mismatched_widths():
    with pytest.raises(ValueError, match="widths"):
        residual_search(torch.zeros(3, 4), torch.zeros(5, 6), 1)
