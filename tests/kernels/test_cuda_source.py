"""The CUDA draw without a GPU."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rawmed.kernels.gpu.constrained_draw import Task
from tests.kernels.checks import check_draw

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "csrc"


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in for a warp uses glibc's coroutines")
def test_its_arithmetic_matches_the_reference(tmp_path):
    library = tmp_path / "warp.so"
    options = ["-O1", "-std=c++17", "-shared", "-fPIC", f"-I{SOURCES}"]
    subprocess.run(["c++", *options, HERE / "warp_on_host.cpp", "-o", library], check=True)

    def draw(logits, masks, mask_ids, random, truncation):
        tokens, weights = torch.empty_like(mask_ids), torch.empty_like(logits)
        task = Task.of([logits, masks, mask_ids, random.streams, random.counters], tokens, random.seed, *truncation)
        ctypes.CDLL(library).draw_on_host(ctypes.byref(task), ctypes.c_void_p(weights.data_ptr()))
        return tokens

    check_draw(draw, "cpu", rows=24)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
@pytest.mark.parametrize("capability", [80, 90])
def test_it_compiles(capability, tmp_path):
    options = ["-O3", "-std=c++17", f"-arch=sm_{capability}", "-cubin", "-Werror", "all-warnings"]
    subprocess.run(["nvcc", *options, SOURCES / "constrained_draw.cu", "-o", tmp_path / "draw.cubin"], check=True)
    assert b"draw_rows" in (tmp_path / "draw.cubin").read_bytes()
