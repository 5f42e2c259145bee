"""Drawing a token under a legality mask, with temperature, top-k and top-p."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rawmed.kernels.dispatch import Kernel
from rawmed.kernels.gpu.constrained_draw import draw
from rawmed.kernels.native import CPP, extension, launch


class Randomness(NamedTuple):
    """Each row's random number depends on these alone, whatever batch the row is in."""

    seed: int
    streams: Tensor
    counters: Tensor


class Truncation(NamedTuple):
    """Classes that tie with the last one kept are kept too. A `top_k` of 0 keeps all."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0


def reference(logits: Tensor, masks: Tensor, mask_ids: Tensor, random: Randomness, truncation: Truncation) -> Tensor:
    """A class for each row of `logits`, among those that `masks[mask_ids]` allows; -1 where there is none."""
    cumulative = probabilities(logits, masks[mask_ids], truncation).double().cumsum(1)
    target = reference_uniform(random)[:, None] * cumulative[:, -1:]
    return (cumulative <= target).sum(1).where(cumulative[:, -1] > 0, -1)


def on_cpu(
    logits: Tensor, masks: Tensor, mask_ids: Tensor, random: Randomness, truncation: Truncation, isa: str | None = None
) -> Tensor:
    arrays = logits.float().numpy(), masks.view(torch.uint8).numpy(), mask_ids.numpy()
    keys = random.seed, random.streams.numpy(), random.counters.numpy()
    return torch.from_numpy(extension.constrained_draw(*arrays, *keys, *truncation, *launch(isa)))


def on_gpu(logits: Tensor, masks: Tensor, mask_ids: Tensor, random: Randomness, truncation: Truncation) -> Tensor:
    return draw([logits.float(), masks, mask_ids, random.streams, random.counters], random.seed, *truncation)


def _trial(whole: Callable[..., Tensor]) -> list[tuple[Tensor, Tensor, Tensor, Randomness, Truncation]]:
    rows = whole(-999, 999, 24, 75) / 200, whole(0, 3, 4, 75) > 0, whole(0, 4, 24)
    random = Randomness(2**33, whole(0, 2**40, 24), whole(0, 99, 24))
    return [(*rows, random, truncation) for truncation in (Truncation(), Truncation(2.0, 20, 0.8))]


constrained_draw = Kernel("the draw", reference, _trial, cpu=(CPP, on_cpu), cuda=("CUDA", on_gpu))


def probabilities(logits: Tensor, legal: Tensor, truncation: Truncation) -> Tensor:
    weights = (logits.float() / truncation.temperature).where(legal, -torch.inf).softmax(1).nan_to_num(0)
    if 0 < truncation.top_k < weights.shape[1]:
        weights = weights * (weights >= weights.topk(truncation.top_k).values[:, -1:])
    if truncation.top_p < 1:
        ordered = weights.sort(descending=True).values
        needed = (ordered.cumsum(1) < truncation.top_p * ordered.sum(1, keepdim=True)).sum(1, keepdim=True)
        weights = weights * (weights >= ordered.gather(1, needed.clamp(max=weights.shape[1] - 1)))
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-30)


def uniform(random: Randomness) -> Tensor:
    """The same numbers on [0, 1) as csrc/random.h gives."""
    if random.streams.is_cpu:
        return torch.from_numpy(extension.uniform(random.seed, random.streams.numpy(), random.counters.numpy()))
    return reference_uniform(random)


def reference_uniform(random: Randomness) -> Tensor:
    bits = _scramble(torch.full_like(random.streams, random.seed))
    bits = _scramble(_scramble(bits ^ random.streams) ^ random.counters)
    return _shifted(bits, 40).float() / 2**24


def _shifted(bits: Tensor, places: int) -> Tensor:
    """A shift to the right that treats the bits as unsigned."""
    return (bits >> places) & (2 ** (64 - places) - 1)


def _scramble(bits: Tensor) -> Tensor:
    bits = bits + (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ _shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ _shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return bits ^ _shifted(bits, 31)
