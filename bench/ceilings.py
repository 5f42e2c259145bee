"""What the hardware can do at best, and the roofline of sampling that follows from it."""

import torch

from bench.timing import best_seconds, compared
from rawmed.compute import Compute
from tests.gpu.models import PAPER, TOKENS


def ceilings(compute: Compute) -> tuple[float, float]:
    """Floating-point operations a second in matrix products, and bytes a second in reading memory."""
    side, cells = (8192, 2**30) if compute.device.type == "cuda" else (2048, 2**27)
    square, long = (
        torch.randn(side, side, device=compute.device).to(compute.dtype),
        torch.ones(cells, device=compute.device),
    )
    return 2 * side**3 / best_seconds(lambda: square @ square.T), 4 * cells / best_seconds(long.sum)


def sampling_roofline(operations: float, bandwidth: float) -> float:
    """Tokens a second at the paper's size: the time of the matrix products, plus that of reading a bf16 KV cache."""
    sizes = PAPER
    weights = sizes.layers * sizes.width * (4 * sizes.width + 2 * sizes.feed_forward)
    cached_bytes = TOKENS / 2 * sizes.layers * 2 * sizes.width * 2
    return 1 / (2 * weights / operations + cached_bytes / bandwidth)


def against_roofline(tokens_a_second: float, compute: Compute) -> dict:
    operations, bandwidth = ceilings(compute)
    limit = f"{operations / 1e9:.0f} GFLOP/s in {compute.dtype}, {bandwidth / 1e9:.0f} GB/s"
    roofline = {limit: sampling_roofline(operations, bandwidth)}
    return compared("sampling against the roofline", tokens_a_second, roofline, "tokens/s", 0.5)
