"""The Triton kernels without a GPU. Triton decides at import whether it interprets, so each job has its own process."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize(("job", "interpreted"), [("interpret", "1"), ("compile", "0")])
def test_without_a_gpu(job, interpreted, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": interpreted, "HOME": str(tmp_path)}
    environment.pop("TRITON_CACHE_DIR", None)
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernels.triton_jobs", job], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert not list(tmp_path.glob(".triton/cache/*"))
