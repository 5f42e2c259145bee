"""Decode attention in Triton: a program for each token and head, which reads only the filled part of its row."""

import triton
import triton.language as tl
from torch import Tensor

from rawmed.kernels.gpu.cache import use_private_cache

use_private_cache()


@triton.jit
def kernel(
    qkv: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    heads: int,
    width: int,
    capacity: int,
    window: int,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    token, head, across = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, WIDTH)
    inside, position = across < width, tl.load(positions + token).to(tl.int32)
    fresh, own = qkv + (token * 3 * heads + head) * width + across, (tl.load(rows + token) * heads + head) * capacity
    query = tl.load(fresh, inside, other=0.0).to(tl.float32) / tl.sqrt(width * 1.0)
    key = tl.load(fresh + heads * width, inside, other=0.0).to(keys.dtype.element_ty)
    value = tl.load(fresh + 2 * heads * width, inside, other=0.0).to(keys.dtype.element_ty)
    tl.store(keys + (own + position % capacity) * width + across, key, inside)
    tl.store(values + (own + position % capacity) * width + across, value, inside)

    # The running softmax starts from the new token, so nothing that was just stored is read back.
    highest, total, mixed = tl.sum(query * key.to(tl.float32)), 1.0, value.to(tl.float32)
    for first in range(tl.maximum(position + 1 - window, 0), position, STEPS):
        steps = first + tl.arange(0, STEPS)
        cells = (own + steps % capacity)[:, None] * width + across[None, :]
        filled = (steps < position)[:, None] & inside[None, :]
        scores = tl.sum(tl.load(keys + cells, filled, other=0.0).to(tl.float32) * query[None, :], 1)
        scores = tl.where(steps < position, scores, float("-inf"))
        top = tl.maximum(highest, tl.max(scores))
        weights, fading = tl.exp(scores - top), tl.exp(highest - top)
        mixed = mixed * fading + tl.sum(tl.load(values + cells, filled, other=0.0).to(tl.float32) * weights[:, None], 0)
        highest, total = top, total * fading + tl.sum(weights)
    tl.store(out + (token * heads + head) * width + across, (mixed / total).to(out.dtype.element_ty), inside)


def blocks(width: int) -> dict[str, int]:
    return {"STEPS": 64, "WIDTH": triton.next_power_of_2(width)}


def attend(qkv: Tensor, cache: Tensor, rows: Tensor, positions: Tensor, window: int) -> Tensor:
    count, _, heads, width = qkv.shape
    out = qkv.new_empty(count, heads, width)
    arrays = qkv.contiguous(), cache[0], cache[1], rows.contiguous(), positions.contiguous(), out
    kernel[count, heads](*arrays, heads, width, cache.shape[3], window, **blocks(width))
    return out
