"""Timing rawmed's sampler on the paper's transformer with random weights."""

from time import perf_counter

import numpy as np
import torch

from rawmed.compute import Compute
from rawmed.sampling.graphs import recorded_on_gpu
from rawmed.sampling.sampler import sample_stays
from tests.gpu.models import EVENTS, TOKENS, paper_steps


def tokens_a_second(compute: Compute, batch: int, stays: int) -> float:
    steps = recorded_on_gpu(paper_steps(compute, batch), 1)
    start = perf_counter()
    sampled = sample_stays(steps, lambda codes: np.zeros(len(codes), np.int8), range(stays), 0, torch.ones(stays, 1))
    assert len(sampled.codes) == stays * EVENTS
    return stays * TOKENS / (perf_counter() - start)
