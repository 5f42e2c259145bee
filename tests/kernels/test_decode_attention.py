import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rawmed.kernels.decode_attention import decode_attention, on_cpu, reference
from rawmed.kernels.native import INSTRUCTION_SETS


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(
    positions=st.lists(st.integers(0, 120), min_size=1, max_size=7),
    heads=st.integers(1, 3),
    width=st.sampled_from([1, 6, 17, 32, 48, 64, 70]),
    window=st.integers(1, 50),
    spare=st.integers(0, 9),
)
def test_matches_the_reference(isa, dtype, positions, heads, width, window, spare):
    torch.manual_seed(sum(positions))
    count, capacity = len(positions), window + spare
    rows, positions = torch.randperm(count + 2)[:count], torch.tensor(positions)
    qkv, cache = 2 * torch.randn(count, 3, heads, width), torch.randn(2, count + 2, heads, capacity, width).to(dtype)
    for row, position in zip(rows, positions, strict=True):
        cache[:, row, :, position + 1 :] = torch.nan  # never written, so never to be read
    expected_cache = cache.clone()
    expected = reference(qkv, expected_cache, rows, positions, window)
    torch.testing.assert_close(on_cpu(qkv, cache, rows, positions, window, isa), expected, atol=3e-5, rtol=1e-4)
    torch.testing.assert_close(cache, expected_cache, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("row", "position", "window"), [(2, 0, 4), (-1, 0, 4), (0, -1, 4), (0, 0, 5)])
def test_refuses_to_reach_outside_the_cache(row, position, window):
    with pytest.raises(ValueError):
        decode_attention(
            torch.zeros(1, 3, 1, 2), torch.zeros(2, 2, 1, 4, 2), torch.tensor([row]), torch.tensor([position]), window
        )
