import os
import subprocess
import sys

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from rawmed.training.batching import share_of
from tests.cluster.two_ranks import train


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 9))
def test_ranks_take_each_piece_once_and_evenly(sizes, ranks):
    buckets = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    shares = [share_of(buckets, rank, ranks) for rank in range(ranks)]
    taken = [np.concatenate(share) for share, counts in shares if counts]
    assert sorted(np.concatenate(taken)) == list(range(sum(sizes)))
    assert np.ptp([len(pieces) for pieces in taken]) <= 1
    assert all(share for share, _ in shares)


def test_two_ranks_learn_what_one_does_and_their_checkpoint_resumes_on_one(tmp_path):
    step = os.environ | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.cluster.two_ranks", tmp_path]
    for process in [subprocess.Popen(command, env=step | {"SLURM_PROCID": rank}) for rank in "01"]:
        process.wait(120)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in "01")
    torch.testing.assert_close(first["1.codebook"], second["1.codebook"], atol=0, rtol=0)
    assert first["1.usage"].sum() > 25  # of both ranks' 16 vectors at two depths, and not of one's 8
    assert (tmp_path / "broken" / "checkpoint.safetensors").exists()
    for weights in (second, train(tmp_path / "alone"), train(tmp_path / "broken")):
        torch.testing.assert_close(weights["0.weight"], first["0.weight"], atol=1e-4, rtol=0)
