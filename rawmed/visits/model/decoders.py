"""Drawing a visit's set of codes of one type. A set is its codes in ascending order, followed by -1."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from rawmed.kernels.constrained_draw import Randomness, Truncation, uniform
from rawmed.models.direct.layers import Mixer, lookup, output, summed_errors, table
from rawmed.models.drawing import draw_token

_SHARED_GAIN = 8  # lets the weight that all codes share move faster than each code's own


def multi_hot(sets: Tensor, codes: int) -> Tensor:
    return torch.zeros(len(sets), codes + 1, device=sets.device).scatter_(1, sets + 1, 1)[:, 1:]


class _Listed(NamedTuple):
    """`earlier` as lists of codes, since a person has had few of them. Both are [visits, 2, longest list]."""

    held: Tensor  # 0 where a list is only filled up
    codes: Tensor

    @classmethod
    def of(cls, earlier: Tensor) -> Self:
        return cls(*earlier.topk(int(earlier.sum(2).max()), sorted=False))

    def take(self, visits: Tensor) -> "_Listed":
        return _Listed(lookup(self.held, visits), lookup(self.codes, visits))


class SetDecoder(nn.Module):
    """`earlier` is [visits, 2, codes]: whether the last visit had each code, and whether any earlier one did."""

    def __init__(self, width: int, codes: int, most: int) -> None:
        super().__init__()
        self.codes, self.most, self.mixers = codes, most, nn.Sequential(Mixer(width), Mixer(width))
        self.scores, self.gates = output(width, codes + 1), output(width, 2)
        self.repeats = nn.Parameter(torch.zeros(2, codes))

    def _logits(self, states: Tensor, earlier: _Listed) -> Tensor:
        """The last class is the end of the set."""
        mixed = self.mixers(states)
        logits, gates = self.scores(mixed).float(), self.gates(mixed).float()
        for at, (held, codes) in enumerate(zip(earlier.held.unbind(1), earlier.codes.unbind(1), strict=True)):
            logits.scatter_add_(1, codes, held * (lookup(self.repeats[at], codes) * _SHARED_GAIN + gates[:, at, None]))
        return logits


class IndependentDecoder(SetDecoder):
    """The paper's equations 10 to 12: a sigmoid for each code."""

    def start_from(self, shares: Tensor) -> None:
        self.scores.bias.data[:-1] = shares.logit(1e-6)

    def errors(self, context: Tensor, earlier: Tensor, sets: Tensor) -> Tensor:
        logits = self._logits(context, _Listed.of(earlier))[:, :-1]
        return binary_cross_entropy_with_logits(logits, multi_hot(sets, self.codes), reduction="sum")

    def draw(self, context: Tensor, earlier: Tensor, random: Randomness, truncation: Truncation) -> Tensor:
        chances = (self._logits(context, _Listed.of(earlier))[:, :-1] / truncation.temperature).sigmoid()
        ids = torch.arange(self.codes, device=context.device)
        drawn = ids.where(uniforms(random, self.codes) < chances, self.codes).sort(1).values[:, : self.most]
        return drawn.masked_fill(drawn == self.codes, -1)


class SequentialDecoder(SetDecoder):
    """Code by code, from the commonest, so that the codes of one visit depend on each other."""

    def __init__(self, width: int, codes: int, most: int) -> None:
        super().__init__(width, codes, most)
        self.members, self.latest, self.counts = (
            table(codes + 1, width, 0.3),
            table(codes + 1, width, 0.3),
            table(most + 1, width, 0.3),
        )

    def start_from(self, shares: Tensor) -> None:
        self.scores.bias.data[:-1] = shares.clamp(min=1e-6).log()

    def errors(self, context: Tensor, earlier: Tensor, sets: Tensor) -> Tensor:
        latest, wanted = pad(sets, (1, 0), value=-1), pad(sets, (0, 1), value=-1)
        members = lookup(self.members, latest + 1).cumsum(1)
        visits, counts = pad(sets >= 0, (1, 0), value=True).nonzero().unbind(1)
        own = lookup(context, visits), _Listed.of(earlier).take(visits), members[visits, counts]
        step = self._step(*own, latest[visits, counts], counts)
        return summed_errors(*step, wanted[visits, counts] % (self.codes + 1))

    def draw(self, context: Tensor, earlier: Tensor, random: Randomness, truncation: Truncation) -> Tensor:
        sets = torch.full((len(context), self.most), -1, device=context.device)
        going, listed = torch.arange(len(sets), device=sets.device), _Listed.of(earlier)
        members, latest = self.members[:1].expand_as(context), sets[:, 0]
        for count in range(self.most):
            own = Randomness(random.seed, random.streams[going], random.counters[going] + count)
            step = self._step(context, listed, members, latest, torch.full_like(going, count))
            latest = draw_token(*step, own, truncation)
            kept = (latest < self.codes).nonzero()[:, 0]
            going, context, members, latest = (lookup(part, kept) for part in (going, context, members, latest))
            listed = listed.take(kept)
            if not len(going):
                return sets[:, :count]
            sets[going, count], members = latest, members + lookup(self.members, latest + 1)
        return sets

    def _step(
        self, context: Tensor, earlier: _Listed, members: Tensor, latest: Tensor, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        states = (
            context
            + members / (1 + counts[:, None]).sqrt()
            + lookup(self.latest, latest + 1)
            + lookup(self.counts, counts)
        )
        first = (latest + 1).masked_fill(counts == self.most, self.codes)
        return self._logits(states, earlier), torch.arange(self.codes + 1, device=states.device) >= first[:, None]


def uniforms(random: Randomness, count: int) -> Tensor:
    """[rows, count], from each row's next numbers."""
    counters = random.counters[:, None] + torch.arange(count, device=random.counters.device)
    return uniform(Randomness(random.seed, random.streams.repeat_interleave(count), counters.flatten())).view(-1, count)
