"""Residual nearest-codebook search."""

__lazy_modules__ = ["rawmed.kernels.gpu.residual_search"]

from collections.abc import Callable

import torch
from torch import Tensor

from rawmed.kernels.dispatch import Kernel
from rawmed.kernels.gpu.residual_search import WIDEST, search
from rawmed.kernels.native import CPP, extension, launch


def reference(vectors: Tensor, codebook: Tensor, depth: int) -> Tensor:
    """For float32 `vectors` [count, width], the entry nearest to each successive residual: [count, depth]."""
    half_norms = codebook.square().sum(1) / 2
    codes = []
    with torch.autocast(vectors.device.type, enabled=False):
        for _ in range(depth):
            codes.append((vectors @ codebook.T - half_norms).argmax(1))
            vectors = vectors - codebook[codes[-1]]
    return torch.stack(codes, 1)


def on_cpu(vectors: Tensor, codebook: Tensor, depth: int, isa: str | None = None) -> Tensor:
    return torch.from_numpy(extension.residual_search(vectors.numpy(), codebook.numpy(), depth, *launch(isa)))


def on_gpu(vectors: Tensor, codebook: Tensor, depth: int) -> Tensor:

    return (search if vectors.shape[1] <= WIDEST else reference)(vectors, codebook, depth)


def _trial(whole: Callable[..., Tensor]) -> list[tuple[Tensor, Tensor, int]]:
    return [(whole(-4, 5, 260, width).float(), whole(-2, 3, 70, width).float(), 2) for width in (4, 40)]


residual_search = Kernel("the codebook search", reference, _trial, cpu=(CPP, on_cpu), cuda=("Triton", on_gpu))
