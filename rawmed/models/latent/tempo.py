"""The TempoTransformer (paper 3.3): an event is a block of time digits and codes, and a token is one step."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, linear, pad

from rawmed.codecs.clock import Clock
from rawmed.models.conditioning import Conditioning
from rawmed.models.transformer import Transformer, TransformerShape
from rawmed.training.batching import Batch

_ADVANCES = 32  # larger moves of the clock share one score
_COUNT_BUCKETS = 64


@dataclass(frozen=True, kw_only=True)
class TempoShape:
    transformer: TransformerShape
    clock: Clock
    codes: int  # in a block
    codebook_size: int
    hints: bool
    min_events: int
    max_events: int
    features: int  # of a stay's attributes

    @property
    def block(self) -> int:
        return self.clock.digits + self.codes

    @property
    def longest(self) -> int:
        """Tokens in the longest stay, with its end block."""
        return (self.max_events + 1) * self.block

    def ticks(self, minutes: NDArray[np.float64]) -> NDArray[np.int64]:
        return self.clock.ticks(minutes)


class TempoTransformer(nn.Module):
    """With hints, each slot has its own tokens, and a step sees all of this event so far and of the one before.

    Without them it is the paper's model: one vocabulary, and a step sees the last token.
    """

    offsets: Tensor
    used_codes: Tensor

    def __init__(self, shape: TempoShape) -> None:
        super().__init__()
        self.shape, self.clock = shape, shape.clock
        self.transformer = Transformer(shape.transformer)
        width, digits = shape.transformer.width, shape.clock.digits
        self._sizes = [shape.clock.base + 1] * digits + [shape.codebook_size] * shape.codes
        if shape.hints:
            self._offsets = [sum(self._sizes[:slot]) for slot in range(shape.block)]
        else:
            self._offsets = [0] * digits + [self._sizes[0]] * shape.codes
        vocabulary = self._offsets[-1] + self._sizes[-1]
        self.register_buffer("offsets", torch.tensor(self._offsets), persistent=False)
        self.register_buffer("used_codes", torch.ones(shape.codes, shape.codebook_size, dtype=torch.bool))

        def table(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(rows, width) * (0.1 if shape.hints else 0.7))

        self.tokens, self.start = table(vocabulary), table(1)
        self.conditioning = Conditioning(shape.features, width, shape.transformer.dropout)
        self.head = nn.Linear(width, vocabulary)
        nn.init.zeros_(self.head.weight)
        if shape.hints:
            self.earlier_tokens, self.slots, self.counts = table(vocabulary), table(shape.block), table(_COUNT_BUCKETS)
            self.advance_heads = nn.ModuleList(nn.Linear(width, _ADVANCES) for _ in range(digits))

    def inputs(self, previous: Tensor, current: Tensor, index: Tensor, slots: slice = slice(None)) -> Tensor:
        """[..., slots, width]. The input at a slot depends on `current` only before that slot."""
        first = (index == 0)[..., None, None]
        known = (slots.stop or self.shape.block) - 1
        tokens = embedding(current[..., :known] + self.offsets[:known], self.tokens)
        if not self.shape.hints:
            last = embedding(previous[..., -1:] + self.offsets[-1], self.tokens)
            return torch.cat([self.start.where(first, last), tokens], -2)[..., slots, :]
        earlier = embedding(previous + self.offsets, self.earlier_tokens).sum(-2, keepdim=True)
        bucket = (index.log1p() * 6).long().clamp(max=_COUNT_BUCKETS - 1)
        context = self.start.where(first, earlier / 2) + embedding(bucket, self.counts).unsqueeze(-2)
        return pad(tokens.cumsum(-2), (0, 0, 1, 0))[..., slots, :] + context + self.slots[slots]

    def biases(self) -> list[list[Tensor]]:
        """For each time digit, what is added to the logits of its advances, and for the first also of the end."""
        heads = self.advance_heads if self.shape.hints else nn.ModuleList()
        advances = [head.get_parameter("bias").data for head in heads] or [torch.zeros(_ADVANCES)]
        return [[advances[0], self.head.bias[self.clock.end :][:1]], *([bias] for bias in advances[1:])]

    def token_counts(
        self, before: NDArray[np.int64], ticks: NDArray[np.int64], codes: NDArray[np.integer], stays: int
    ) -> list[Tensor]:
        units = (self.clock.base ** (self.clock.digits - 1 - place) for place in range(len(self.biases())))
        advances = ((ticks // unit - before // unit).clip(max=_ADVANCES - 1) for unit in units)
        first, *others = (np.bincount(advance, minlength=_ADVANCES) for advance in advances)
        return [torch.from_numpy(counts).float() for counts in (np.append(first, stays), *others)]

    def positions(self, index: Tensor) -> Tensor:
        return index[..., None] * self.shape.block + torch.arange(self.shape.block, device=index.device)

    def logits(
        self, states: Tensor, slot: int, previous: Tensor, current: Tensor, index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A slot's logits, and which of them are legal: for each row in a time slot, for all rows in a code slot."""
        classes = slice(self._offsets[slot], self._offsets[slot] + self._sizes[slot])
        logits = linear(states, self.head.weight[classes], self.head.bias[classes]).float()
        if slot >= self.clock.digits:
            return logits, self.used_codes[slot - self.clock.digits][None]
        advance, legal = self.clock.advances(previous, current, slot)
        if self.shape.hints:
            logits = logits + pad(self.advance_heads[slot](states).gather(-1, advance.clamp(0, _ADVANCES - 1)), (0, 1))
        may_end = (index >= self.shape.min_events) & (slot == 0)
        return logits, torch.cat([legal & (index < self.shape.max_events)[..., None], may_end[..., None]], -1)

    def states(self, batch: Batch) -> Tensor:
        """[pieces, events, slots, width]."""
        attributes = self.conditioning(self.conditioning.thinned(batch.features))[:, None, None]
        inputs = self.inputs(batch.previous, batch.current, batch.number) + attributes
        states = self.transformer(inputs.flatten(1, 2), self.positions(batch.number).flatten(1, 2))
        return states.view(inputs.shape)

    def forward(self, batch: Batch) -> Tensor:
        """The summed negative log-likelihood. Of an end block, only the first slot counts."""
        states = self.states(batch)[batch.filled]
        previous, current, index = (part[batch.filled] for part in batch[:3])
        goes_on = current[:, 0] != self.clock.end
        total = states.new_zeros((), dtype=torch.float32)
        for slot, slot_states in enumerate(states.unbind(1)):
            logits, legal = self.logits(slot_states, slot, previous, current, index)
            # Codes are not masked here, because held-out events may use ones that training never did.
            logits = logits.where(legal, -1e4) if slot < self.clock.digits else logits
            total = total + cross_entropy(logits, current[:, slot].where(goes_on | (slot == 0), -100), reduction="sum")
        return total
