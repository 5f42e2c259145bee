"""Drawing many persons' visits together, one visit after another."""

from enum import Enum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from rawmed.kernels.constrained_draw import Randomness, Truncation, uniform
from rawmed.models.direct.layers import lookup
from rawmed.visits.model.decoders import multi_hot, uniforms
from rawmed.visits.model.health import HealthModel, Visits
from rawmed.visits.records import KINDS, MEDICATIONS, Patients

_RETURN, _LATENT, _PURPOSES = len(KINDS), len(KINDS) + 1, len(KINDS) + 2
_NUMBERS_A_PURPOSE = 2**24
_WORTH_SHARING = 32  # sets, from which it pays to encode equal ones once


class Use(Enum):
    NEW = "wholly new persons"
    MEDICATIONS = "the medications of given visits"
    NEXT_VISIT = "one more visit after given ones"


@torch.inference_mode()
def unfold(
    model: HealthModel,
    streams: NDArray[np.int64],
    seed: int,
    truncation: Truncation,
    use: Use = Use.NEW,
    given: Visits | None = None,
) -> Patients:
    """A person for each random stream. A set that is drawn is never read from `given`, and nor is a later visit."""
    return _Unfolding(model, streams, seed, truncation, use, given).run()


class _Unfolding:
    """Every tensor has a row for each person who is still `going`."""

    def __init__(
        self,
        model: HealthModel,
        streams: NDArray[np.int64],
        seed: int,
        truncation: Truncation,
        use: Use,
        given: Visits | None,
    ) -> None:
        self.model, self.seed, self.truncation, self.use, self.given = model, seed, truncation, use, given
        count, device = len(streams), model.visit_numbers.device
        self.streams, self.going, self.number = (
            torch.from_numpy(streams).to(device),
            torch.arange(count, device=device),
            0,
        )
        self.known = torch.from_numpy(given.lengths if given else np.zeros(count, np.int64)).to(device)
        self.starts = self.known.cumsum(0) - self.known
        self.health = torch.zeros(count, model.width, device=device)
        self.last = [self.health] * len(KINDS)
        sizes = model.shape.transformer
        self.caches = {  # of keys and values, which grow by a visit at a time
            name: self.health.new_zeros(sizes.layers, 2, count, sizes.heads, 1, sizes.width // sizes.heads)
            for name in (*KINDS, "health")
            if model.attention(name)
        }
        self.earlier = [self.health.new_zeros(2, codes).expand(count, 2, codes) for codes in model.shape.codes]

    def run(self) -> Patients:
        lengths, found, firsts = np.zeros(len(self.streams), np.int64), [], np.cumsum([0, *self.model.shape.codes])
        while len(self.going):
            persons = self.going.cpu().numpy()
            lengths[persons] += 1
            visit = self._visit()
            for kind, sets in enumerate(own.cpu().numpy() for own in visit):
                rows, places = np.nonzero(sets >= 0)
                found.append((persons[rows], np.full(len(rows), self.number), sets[rows, places] + firsts[kind]))
            self._go_on(self._returning().nonzero()[:, 0], visit)
            self.number += 1
        persons, numbers, ids = map(np.concatenate, zip(*found, strict=True))
        return Patients.of_pairs(lengths, (lengths.cumsum() - lengths)[persons] + numbers, ids, firsts[-1])

    def _visit(self) -> list[Tensor]:
        model, events, sets = self.model, list[Tensor](), []
        is_given = self.number < self.known[self.going]
        observed = is_given & (self.use == Use.NEXT_VISIT)  # its medications too
        noise = torch.special.ndtri(uniforms(self._random(_LATENT), model.width).clamp(min=1e-7))
        for kind in KINDS:
            if kind == MEDICATIONS:
                latent = model.latent(events, noise)[0]
                self.health = self._attended("health", latent)
            sets.append(self._set(kind, events, observed if kind == MEDICATIONS else is_given))
            events.append(model.fused(self._attended(kind, self._encoded(kind, sets[-1])), events))
        if observed.any():
            self.health = self._attended("health", model.latent(events, noise)[0].where(observed[:, None], latent))
        self.last = events
        return sets

    def _set(self, kind: int, events: list[Tensor], is_given: Tensor) -> Tensor:
        sets = self.going.new_full((len(self.going), self.model.shape.max_codes[kind]), -1)
        if self.given:
            own = self.given.sets[kind][self.starts[self.going[is_given]] + self.number]
            sets[is_given, : own.shape[1]] = own
        if kind in self.model.kinds and not is_given.all():
            context = self.model.context(self.health, events, self.last[kind], self._numbers())
            random, free = self._random(kind), ~is_given if self.given else slice(None)
            random = Randomness(self.seed, random.streams[free], random.counters[free])
            own = self.model.decoders[kind].draw(context[free], self.earlier[kind][free], random, self.truncation)
            sets[free, : own.shape[1]] = own
        return sets[:, : int((sets >= 0).any(0).sum())]

    def _encoded(self, kind: int, sets: Tensor) -> Tensor:
        if len(sets) < _WORTH_SHARING:
            return self.model.encoded(kind, sets)
        distinct, places = _distinct(sets, self.model.shape.codes[kind])
        return lookup(self.model.encoded(kind, distinct), places)

    def _attended(self, name: int | str, state: Tensor) -> Tensor:
        """Over the visits so far. A second call for a visit replaces the first one's state."""
        if not (attention := self.model.attention(name)):
            return state
        return attention.step(state, self._numbers(), self.caches[name], torch.arange(len(state), device=state.device))

    def _returning(self) -> Tensor:
        if self.use != Use.NEW:
            return self.number + 1 < self.known[self.going] + (self.use == Use.NEXT_VISIT)
        chances = self.model.return_logits(self.health, self.last, self._numbers()).sigmoid()
        return (uniform(self._random(_RETURN)) < chances) & (self.number + 1 < self.model.shape.max_visits)

    def _go_on(self, rows: Tensor, visit: list[Tensor]) -> None:
        self.going, self.health, *self.last = (lookup(own, rows) for own in (self.going, self.health, *self.last))
        self.caches = {name: pad(cache.index_select(2, rows), (0, 0, 0, 1)) for name, cache in self.caches.items()}
        for kind in KINDS:
            held = multi_hot(lookup(visit[kind], rows), self.model.shape.codes[kind]) * self.model.shape.multi_visit
            self.earlier[kind] = torch.stack([held, held.maximum(lookup(self.earlier[kind][:, 1], rows))], 1)

    def _numbers(self) -> Tensor:
        return torch.full_like(self.going, self.number)

    def _random(self, purpose: int) -> Randomness:
        return Randomness(
            self.seed, self.streams[self.going], (self._numbers() * _PURPOSES + purpose) * _NUMBERS_A_PURPOSE
        )


def _distinct(sets: Tensor, codes: int) -> tuple[Tensor, Tensor]:
    """The different sets, and each one's place among them. `unique(dim=0)` takes longer than encoding them all."""
    places = sets.new_zeros(len(sets))
    for column in sets.unbind(1):
        places = (places * (codes + 1) + column).unique(return_inverse=True)[1]
    return sets.new_empty(int(places.max()) + 1, sets.shape[1]).index_copy_(0, places, sets), places
