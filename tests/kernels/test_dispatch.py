import pytest
import torch

from rawmed.kernels.dispatch import REFERENCE, Kernel
from rawmed.kernels.in_use import kernels_for

CPU = torch.device("cpu")


def doubling(implementation):
    return Kernel("doubling", lambda x: 2 * x, lambda whole: [(whole(1, 9, 5).float(),)], cpu=("fast", implementation))


def test_a_kernel_that_agrees_is_used():
    assert doubling(lambda x: x + x).on(CPU)[0] == "fast"
    assert kernels_for(CPU).startswith("C++")


@pytest.mark.parametrize("faulty", [lambda x: x + 2, lambda x: x * torch.nan, lambda x: x.no_such_method()])
def test_a_faulty_kernel_is_named_once_and_replaced_by_its_reference(faulty, caplog):
    kernel = doubling(faulty)
    assert [kernel(torch.tensor([5.0])).item() for _ in range(2)] == [10, 10]
    assert kernel.on(CPU)[0] == REFERENCE
    assert caplog.text.count("The fast kernel for doubling cannot be used") == 1
