"""The constrained draw of the paper's sampler: 1,037 classes, top-k 150."""

from collections.abc import Iterator
from pathlib import Path

import torch

from bench.timing import best_seconds, compared
from rawmed.kernels.constrained_draw import Randomness, Truncation, constrained_draw

ROWS, CLASSES, TOP_K = 8192, 1037, 150


def measure(data: Path) -> Iterator[dict]:
    torch.manual_seed(0)
    logits, masks, ids = 2 * torch.randn(ROWS, CLASSES), torch.rand(8, CLASSES) < 0.9, torch.arange(ROWS) % 8
    random = Randomness(0, torch.arange(ROWS), torch.zeros(ROWS).long())

    def in_torch(rows: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        best = rows.masked_fill(~masks[own], -torch.inf).topk(TOP_K, sorted=False)
        return best.indices.gather(1, best.values.softmax(1).multinomial(1))

    def rate(batch: int) -> float:
        return ROWS / best_seconds(lambda: list(map(in_torch, logits.split(batch), ids.split(batch), strict=True)))

    ours = ROWS / best_seconds(lambda: constrained_draw(logits, masks, ids, random, Truncation(top_k=TOP_K)))
    yield compared("constrained draw", ours, {"torch": max(map(rate, (128, 1024, ROWS)))}, "draws/s", 5)
