"""These need a GPU, and of the libraries only PyTorch, Triton and NumPy."""

import numpy as np
import pytest
import torch

from rawmed.kernels import constrained_draw, decode_attention, residual_search
from rawmed.kernels.in_use import kernels_for
from rawmed.sampling.graphs import RecordedSteps
from rawmed.sampling.sampler import sample_stays
from tests.gpu.models import GPU, paper_steps
from tests.kernels.checks import check_attention, check_draw, check_search

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_the_kernels_match_their_references():
    check_attention(decode_attention.on_gpu, "cuda")
    check_search(residual_search.on_gpu, "cuda")
    check_draw(constrained_draw.on_gpu, "cuda")
    assert "PyTorch" not in kernels_for(GPU.device)


def test_a_cuda_graph_draws_the_same_stays():
    def sampled(steps):
        stays = sample_stays(steps, lambda codes: np.zeros(len(codes), np.int8), range(256), 0, torch.ones(256, 1))
        return stays.codes.reshape(256, -1)

    plain, recorded = (paper_steps(GPU, 128, events=3, layers=2) for _ in range(2))
    assert (sampled(plain) == sampled(RecordedSteps(recorded, 1))).all(1).mean() > 0.9
