"""The residual search in Triton. A block of vectors stays in registers through all depths."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rawmed.kernels.gpu.cache import use_private_cache

use_private_cache()
WIDEST = 256


@triton.jit
def kernel(
    vectors: tl.tensor,
    codebook: tl.tensor,
    half_norms: tl.tensor,
    codes: tl.tensor,
    count: int,
    entries: int,
    width: int,
    depth: int,
    ROWS: tl.constexpr,
    ENTRIES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    rows, across = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    inside = (rows[:, None] < count) & (across < width)
    residuals = tl.load(vectors + rows[:, None] * width + across, inside, other=0.0)
    for level in range(depth):
        best, code = tl.full([ROWS], float("-inf"), tl.float32), tl.zeros([ROWS], tl.int32)
        for first in range(0, entries, ENTRIES):
            own = first + tl.arange(0, ENTRIES)
            panel = tl.load(codebook + own[:, None] * width + across, (own[:, None] < entries) & (across < width), 0.0)
            # Three tensor-core products together are about as exact as one in float32.
            scores = tl.dot(residuals, tl.trans(panel), input_precision="tf32x3")
            scores -= tl.load(half_norms + own, own < entries, other=float("inf"))[None, :]
            top, winner = tl.max(scores, 1, return_indices=True)
            code, best = tl.where(top > best, first + winner, code), tl.maximum(top, best)
        tl.store(codes + rows * depth + level, code, rows < count)
        residuals -= tl.load(codebook + code[:, None] * width + across, inside, other=0.0)


def blocks(width: int) -> dict[str, int]:
    """Sized for the 99 kB of shared memory that the smaller GPUs have."""
    padded = max(16, triton.next_power_of_2(width))
    return {"ROWS": max(16, min(128, 8192 // padded)), "ENTRIES": max(16, min(64, 4096 // padded)), "WIDTH": padded}


def search(vectors: Tensor, codebook: Tensor, depth: int) -> Tensor:
    (count, width), sizes = vectors.shape, blocks(vectors.shape[1])
    codes = torch.empty(count, depth, dtype=torch.long, device=vectors.device)
    arrays = vectors.contiguous(), codebook.contiguous(), codebook.square().sum(1) / 2, codes
    kernel[(triton.cdiv(count, sizes["ROWS"]),)](*arrays, count, len(codebook), width, depth, num_stages=2, **sizes)
    return codes
