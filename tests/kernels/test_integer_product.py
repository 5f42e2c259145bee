import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rawmed.kernels.integer_product import IntegerLinear, reference
from rawmed.kernels.native import INSTRUCTION_SETS

pytestmark = pytest.mark.skipif("avx2" not in INSTRUCTION_SETS, reason="the kernel needs AVX2")


@given(
    count=st.integers(0, 23),
    width=st.integers(1, 70),
    outputs=st.integers(1, 50),
    scale=st.sampled_from([1e-6, 1, 1e6]),
)
def test_matches_the_reference(count, width, outputs, scale):
    torch.manual_seed(width)
    rows, weight = scale * torch.randn(count, width), torch.randn(outputs, width)
    torch.testing.assert_close(
        IntegerLinear(weight)(rows), reference(rows, weight), atol=2e-4 * scale * width**0.5, rtol=1e-5
    )


def test_is_closer_to_float32_than_bfloat16_is():
    torch.manual_seed(0)
    rows, weight = torch.randn(64, 2048).relu(), torch.randn(512, 2048)
    exact, rounded = rows @ weight.T, rows.bfloat16().float() @ weight.bfloat16().float().T
    assert (IntegerLinear(weight)(rows) - exact).std() < (rounded - exact).std() / 2


def test_extreme_rows_neither_overflow_nor_hide_a_fault():
    rows = torch.stack([torch.ones(4096), torch.eye(4096)[0], torch.zeros(4096), torch.full((4096,), torch.nan)])
    found = IntegerLinear(rows[:3])(rows)
    torch.testing.assert_close(found, rows @ rows[:3].T, atol=0, rtol=1e-3, equal_nan=True)
