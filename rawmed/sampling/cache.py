"""The transformer with its KV cache."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from rawmed.compute import Compute, cpu_has_bf16, zeros
from rawmed.kernels.integer_product import IS_FASTEST, IntegerLinear
from rawmed.models.transformer import Transformer

_INTEGER_WIDTH = 128  # below which rounding the rows costs more than their product saves
_TILE = 32


class CachedTransformer:
    """Unless it must be `exact`, it decodes in 16 bits.

    Attention is bound by reading the cache, so bfloat16 pays there even where the processor cannot compute in it.
    With `spare` positions beyond the context, an event can be drawn again without having overwritten its past.
    """

    def __init__(self, model: Transformer, rows: int, longest: int, spare: int, compute: Compute, exact: bool) -> None:
        shape, self._model = model.shape, model
        size = shape.layers, 2, rows, shape.heads, min(shape.context, longest) + spare, shape.width // shape.heads
        self._cache = zeros(size, torch.float32 if exact else torch.bfloat16, compute.device)
        if not exact and (faster := _faster_linear(shape.width, compute)):
            self._model = deepcopy(model)
            for layer in self._model.layers:
                for name, child in list(layer.named_children()):
                    if isinstance(child, nn.Linear):
                        setattr(layer, name, faster(child.weight))

    def step(self, inputs: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        return self._model.step(inputs, positions, self._cache, rows)


class _HalfLinear(nn.Module):
    """oneDNN compiles a bfloat16 product for each shape that it meets, so rows come in whole tiles."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._weight = weight.detach().bfloat16()

    def forward(self, rows: Tensor) -> Tensor:
        spare = -len(rows) % _TILE if rows.is_cpu else 0
        rows = pad(rows.bfloat16(), (0, 0, 0, spare)) if spare else rows.bfloat16()
        return linear(rows, self._weight)[: len(rows) - spare]


def _faster_linear(width: int, compute: Compute) -> Callable[[Tensor], nn.Module] | None:
    if compute.bf16 or (compute.device.type == "cpu" and cpu_has_bf16()):
        return _HalfLinear
    return IntegerLinear if IS_FASTEST and width >= _INTEGER_WIDTH and compute.device.type == "cpu" else None
