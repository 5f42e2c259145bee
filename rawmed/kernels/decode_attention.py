"""Attention of one new token a row over a KV cache whose rows have different lengths."""

__lazy_modules__ = ["rawmed.kernels.gpu.decode_attention"]

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rawmed.kernels.dispatch import Kernel
from rawmed.kernels.gpu.decode_attention import attend
from rawmed.kernels.native import CPP, extension, launch


def reference(qkv: Tensor, cache: Tensor, rows: Tensor, positions: Tensor, window: int) -> Tensor:
    """Store each token's key and value, and attend to the last `window` positions of its row.

    `qkv` is [count, 3, heads, width] and `cache` [2, rows, heads, capacity, width], in float32 or bfloat16.
    Position p is kept at p % capacity, so a stay may run past the context. No row may be named twice.
    """
    capacity = cache.shape[3]
    cache[0, rows, :, positions % capacity] = qkv[:, 1].to(cache.dtype)
    cache[1, rows, :, positions % capacity] = qkv[:, 2].to(cache.dtype)
    age = (positions[:, None] - torch.arange(capacity, device=qkv.device)) % capacity
    visible = age < (positions[:, None] + 1).clamp(max=window)
    keys, values = cache[:, rows].to(qkv.dtype).where(visible[:, None, :, None], 0)
    return scaled_dot_product_attention(qkv[:, 0, :, None], keys, values, visible[:, None, None])[:, :, 0]


def on_cpu(qkv: Tensor, cache: Tensor, rows: Tensor, positions: Tensor, window: int, isa: str | None = None) -> Tensor:
    cells = cache.view(torch.uint16) if cache.dtype == torch.bfloat16 else cache
    arrays = qkv.float().numpy(), cells.numpy(), rows.numpy(), positions.numpy()
    return torch.from_numpy(extension.decode_attention(*arrays, window, *launch(isa))).to(qkv.dtype)


def on_gpu(qkv: Tensor, cache: Tensor, rows: Tensor, positions: Tensor, window: int) -> Tensor:

    return attend(qkv, cache, rows, positions, window)


def _trial(whole: Callable[..., Tensor]) -> list[tuple[Tensor, Tensor, Tensor, Tensor, int]]:
    qkv, cache, positions = whole(-8, 9, 9, 3, 2, 64) / 4, whole(-8, 9, 2, 9, 2, 80, 64) / 4, whole(0, 160, 9)
    return [
        (qkv, cache.to(kind), positions.argsort(stable=True), positions, 75) for kind in (torch.bfloat16, torch.float32)
    ]


decode_attention = Kernel("attention", reference, _trial, cpu=(CPP, on_cpu), cuda=("Triton", on_gpu))
