"""A causal transformer, written once for training on whole sequences and for decoding from a cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from rawmed.kernels.decode_attention import decode_attention

Attend = Callable[[Tensor], Tensor]  # [..., 3, heads, width] to [..., heads, width]


@dataclass(frozen=True, kw_only=True)
class TransformerShape:
    layers: int
    width: int
    heads: int
    feed_forward: int
    context: int
    positions: Literal["rotary", "sinusoidal"]
    dropout: float

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{field.name: settings[field.name] for field in fields(cls)})


class Layer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, shape.dropout
        self.attention_norm, self.feed_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.qkv = nn.Linear(shape.width, 3 * shape.width, bias=False)
        self.mix = nn.Linear(shape.width, shape.width, bias=False)
        self.up = nn.Linear(shape.width, shape.feed_forward, bias=False)
        self.down = nn.Linear(shape.feed_forward, shape.width, bias=False)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, states: Tensor, turns: Tensor | None, attend: Attend) -> Tensor:
        qkv = self.qkv(self.attention_norm(states)).unflatten(-1, (3, self.heads, -1))
        if turns is not None:
            pairs = torch.view_as_complex(qkv.float().unflatten(-1, (-1, 2)))
            qkv = torch.view_as_real(pairs * turns).flatten(-2).to(qkv.dtype)
        states = states + dropout(self.mix(attend(qkv).flatten(-2)), self.dropout, self.training)
        return states + dropout(self.down(self.up(self.feed_norm(states)).relu_()), self.dropout, self.training)


class Transformer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape = shape
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)

    def hidden_matrices(self) -> Iterator[nn.Parameter]:
        return (weight for weight in self.layers.parameters() if weight.ndim == 2)

    def forward(self, inputs: Tensor, positions: Tensor) -> Tensor:
        """[sequences, length, width] states; a sequence must fit the context."""
        return self._run(inputs, positions, [_attend_causally] * len(self.layers))

    def packed(self, inputs: Tensor, positions: Tensor, buckets: Sequence[NDArray[np.int64]]) -> Tensor:
        """[tokens, width] states of sequences that lie end to end. A bucket lists lengths to pad together."""
        filled = [np.arange(lengths.max()) < lengths[:, None] for lengths in buckets]
        places = np.concatenate([mask.ravel() for mask in filled])
        padding, unpadding = (
            torch.from_numpy(index).to(inputs.device) for index in (places.cumsum() - 1, np.flatnonzero(places))
        )

        def attend(qkv: Tensor) -> Tensor:
            parts = qkv.index_select(0, padding).split([mask.size for mask in filled])
            mixed = [_attend_causally(part.unflatten(0, mask.shape)) for part, mask in zip(parts, filled, strict=True)]
            return torch.cat([part.flatten(0, 1) for part in mixed]).index_select(0, unpadding)

        return self._run(inputs, positions, [attend] * len(self.layers))

    def step(self, inputs: Tensor, positions: Tensor, cache: Tensor, rows: Tensor) -> Tensor:
        """[count, width] states for one new token in each of the cache's `rows`."""
        window = min(self.shape.context, cache.shape[-2])
        attend = partial(decode_attention, rows=rows, positions=positions, window=window)
        return self._run(inputs, positions, [partial(attend, cache=layer) for layer in cache])

    def _run(self, states: Tensor, positions: Tensor, attention: list[Attend]) -> Tensor:
        shape, turns = self.shape, None
        if shape.positions == "rotary":
            turn = _turns(positions, shape.width // shape.heads)
            turns = torch.stack([turn, turn, torch.ones_like(turn)], -2).unsqueeze(-2)  # values are not turned
        else:
            states = states + torch.view_as_real(_turns(positions, shape.width)).flatten(-2)
        for layer, attend in zip(self.layers, attention, strict=True):
            states = layer(states, turns, attend)
        return self.norm(states)


def _turns(positions: Tensor, width: int) -> Tensor:
    """Unit complex numbers that turn with the position, each pair of dimensions at its own rate."""
    angles = positions[..., None] * 10_000 ** -(torch.arange(0, width, 2, device=positions.device) / width)
    return torch.complex(angles.cos(), angles.sin())


def _attend_causally(qkv: Tensor) -> Tensor:
    queries, keys, values = (part.transpose(1, 2) for part in qkv.unbind(2))
    return scaled_dot_product_attention(queries, keys, values, is_causal=True).transpose(1, 2)
