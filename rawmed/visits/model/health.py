"""Health-state inference and event synthesis: the paper's equations 6 to 13, with a first visit and a last.

Each decoder also reads the last visit's codes of its own type, as equations 1 to 3 have it.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, pad

from rawmed.models.direct.layers import Mixer, log_bucket, lookup, output, table
from rawmed.models.transformer import Transformer, TransformerShape
from rawmed.visits.model.decoders import IndependentDecoder, SequentialDecoder, multi_hot
from rawmed.visits.records import KINDS, MEDICATIONS, Patients, Vocabulary

_NUMBERS = 32


class HealthShape(BaseModel):
    transformer: TransformerShape
    codes: list[int]
    max_codes: list[int]
    max_visits: int
    health_state: bool
    multi_visit: bool
    decoder: Literal["sequential", "independent"]


class Visits(NamedTuple):
    """Persons' visits, end to end."""

    sets: list[Tensor]
    numbers: Tensor
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, patients: Patients, vocabulary: Vocabulary, shape: HealthShape, device: torch.device) -> Self:
        sets = (patients.padded(vocabulary.span(kind), shape.max_codes[kind]) for kind in KINDS)
        return cls(
            [torch.from_numpy(own).to(device) for own in sets],
            torch.from_numpy(patients.numbers).to(device),
            patients.lengths,
        )


class Inferred(NamedTuple):
    health: Tensor
    events: list[Tensor]  # each type's representation, after equation 6
    divergence: Tensor  # of the posterior from the prior


class SetEncoder(nn.Module):
    def __init__(self, codes: int, shape: TransformerShape) -> None:
        super().__init__()
        self.embeddings = table(codes + 1, shape.width, 0.5)  # the first leads every set, and gathers it
        self.layer = nn.TransformerEncoderLayer(
            shape.width, shape.heads, shape.feed_forward, shape.dropout, batch_first=True, norm_first=True
        )

    def forward(self, sets: Tensor) -> Tensor:
        filled = pad(sets >= 0, (1, 0), value=True)
        states = self.layer(lookup(self.embeddings, pad(sets + 1, (1, 0))), src_key_padding_mask=~filled)
        return (states * filled[..., None]).sum(1) / filled.sum(1, keepdim=True).sqrt()


class HealthModel(nn.Module):
    """A type that the cohort lacks is represented by zeros."""

    def __init__(self, shape: HealthShape) -> None:
        super().__init__()
        self.shape, self.width, sizes = shape, shape.transformer.width, shape.transformer
        width, decoder = self.width, SequentialDecoder if shape.decoder == "sequential" else IndependentDecoder
        self.kinds = [kind for kind in KINDS if shape.codes[kind]]
        self.decoders = {kind: decoder(width, shape.codes[kind], shape.max_codes[kind]) for kind in self.kinds}
        self._decoders = nn.ModuleList(self.decoders.values())
        self.encoders = nn.ModuleDict({str(kind): SetEncoder(shape.codes[kind], sizes) for kind in self.kinds})
        self.across = nn.ModuleDict({name: Transformer(sizes) for name in [*map(str, self.kinds), "health"]})
        self.fusions = nn.ModuleList(
            nn.Sequential(nn.Linear((1 + kind) * width, width), Mixer(width)) for kind in KINDS
        )
        self.prior, self.posterior = nn.Linear(2 * width, 2 * width), output(3 * width, 2 * width)
        nn.init.constant_(self.prior.bias[width:].data, -2)
        self.contexts = nn.ModuleList(nn.Linear((2 + kind) * width, width) for kind in KINDS)
        self.visit_numbers = table(_NUMBERS, width, 0.3)
        self.returns = nn.Sequential(nn.Linear(5 * width, width), Mixer(width), output(width, 1))

    def hidden_matrices(self) -> Iterator[Tensor]:
        mixers = (layer for module in self.modules() if isinstance(module, Mixer) for layer in (module.up, module.down))
        yield from (layer.weight for layer in mixers)
        yield from (weight for weight in self.across.parameters() if weight.ndim == 2)

    def encoded(self, kind: int, sets: Tensor) -> Tensor:
        return (
            self.encoders[str(kind)](sets) if kind in self.kinds else self.prior.bias.new_zeros(len(sets), self.width)
        )

    def attention(self, name: int | str) -> Transformer | None:
        """Across visits, for a type or for "health"."""
        wanted = self.shape.multi_visit and (self.shape.health_state or name != "health")
        return cast(Transformer, self.across[str(name)]) if wanted and str(name) in self.across else None

    def attended(self, name: int | str, states: Tensor, lengths: NDArray[np.int64]) -> Tensor:
        """Attention over each person's visits so far. It is quickest if the persons are in order of length."""
        if not (attention := self.attention(name)):
            return states
        buckets = np.split(lengths, np.flatnonzero(np.diff(np.ceil(np.log2(lengths)))) + 1)
        numbers = torch.from_numpy(np.arange(len(states)) - np.repeat(lengths.cumsum() - lengths, lengths))
        return attention.packed(states, numbers.to(states.device), buckets)

    def fused(self, attended: Tensor, earlier_types: Sequence[Tensor]) -> Tensor:
        if len(earlier_types) not in self.kinds:
            return attended
        fused = self.fusions[len(earlier_types)](torch.cat([attended, *earlier_types], 1))
        return dropout(fused, self.shape.transformer.dropout, self.training)

    def latent(self, events: Sequence[Tensor], noise: Tensor) -> tuple[Tensor, Tensor]:
        """A draw, and its divergence: from the prior given two types, and from the posterior given all three."""
        mean, log_variance = self.prior(torch.cat(list(events[:MEDICATIONS]), 1)).float().chunk(2, 1)
        shift = stretch = torch.zeros_like(mean)
        if len(events) > MEDICATIONS:  # the posterior is learnt as a correction to the prior
            shift, stretch = self.posterior(torch.cat(list(events), 1)).float().chunk(2, 1)
        spread = (log_variance.clamp(-8, 8) / 2).exp()
        divergence = (shift.square() + stretch.expm1() - stretch).sum(1) / 2
        drawn = mean + spread * (shift + (stretch / 2).exp() * noise)
        return drawn * self.shape.health_state, divergence * self.shape.health_state

    def context(self, health: Tensor, events: Sequence[Tensor], last: Tensor, numbers: Tensor) -> Tensor:
        """For the type that follows `events` in this visit. `last` is that type's in the visit before."""
        return self.contexts[len(events)](
            torch.cat([health, last * self.shape.multi_visit, *events], 1)
        ) + self._number(numbers)

    def return_logits(self, health: Tensor, events: Sequence[Tensor], numbers: Tensor) -> Tensor:
        return self.returns(torch.cat([health, *events, self._number(numbers) * 3], 1))[:, 0].float()

    def infer(self, visits: Visits, noisy: bool = True) -> Inferred:
        """From the posterior."""
        events: list[Tensor] = []
        for kind in KINDS:
            events.append(
                self.fused(self.attended(kind, self.encoded(kind, visits.sets[kind]), visits.lengths), events)
            )
        latents, divergence = self.latent(events, torch.randn_like(events[0].float()) * noisy)
        return Inferred(self.attended("health", latents, visits.lengths), events, divergence)

    def errors(self, visits: Visits, inferred: Inferred, kl_weight: float) -> Tensor:
        """Summed over the visits. With a weight of 1 it is a bound on their negative log-likelihood."""
        health, events, numbers = inferred.health, inferred.events, visits.numbers
        later = (numbers > 0)[:, None]
        returned, may_return = later.roll(-1, 0)[:, 0].float(), (numbers + 1 < self.shape.max_visits).float()
        total = binary_cross_entropy_with_logits(
            self.return_logits(health, events, numbers), returned, may_return, reduction="sum"
        )
        for kind, decoder in self.decoders.items():
            state = health if kind == MEDICATIONS else health.roll(1, 0) * later
            context = self.context(state, events[:kind], events[kind].roll(1, 0) * later, numbers)
            held = multi_hot(visits.sets[kind], decoder.codes)
            before = held.cumsum(0) - held
            ever = before > lookup(before, torch.arange(len(held), device=held.device) - numbers)
            earlier = torch.stack([held.roll(1, 0) * later, ever.float()], 1) * self.shape.multi_visit
            total = total + decoder.errors(context, earlier, visits.sets[kind])
        return total + kl_weight * inferred.divergence.sum()

    def _number(self, numbers: Tensor) -> Tensor:
        return lookup(self.visit_numbers, log_bucket(numbers, _NUMBERS, 4))
