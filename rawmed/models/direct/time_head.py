"""The gap to the next event, in two tokens: a tie, the end or whole hours; and then minutes.

Past two days, a token stands for a range of hours. Before the stay starts, such a range says where the gap lands
and not how long it is, so that a leap from years earlier can land on the day of admission.
"""

import torch
from torch import Tensor, nn

from rawmed.models.direct.history import PHASES
from rawmed.models.direct.layers import Mixer, log_shares, lookup, output, summed_errors, table
from rawmed.models.subset import Subset

TIE, END, FIRST_HOUR = 0, 1, 2
_RHYTHMS = (60, 30, 15, 5)  # charting keeps to such steps, from a minute of the hour that differs between stays
_NEAR_HOURS, _GROWTH = 49, 1.2
_MOST_TILT = 1.5


class TimeHead(nn.Module):
    hour_prior: Tensor
    minute_prior: Tensor
    landings: Tensor
    beats: Tensor
    edges: Tensor

    def __init__(self, width: int, origin: int, last_tick: int) -> None:
        super().__init__()
        self.origin, self.last_tick, self.hours = origin, last_tick, min(last_tick // PHASES + 1, _NEAR_HOURS)
        before, after = _growing(origin // PHASES), _growing(last_tick // PHASES + 1)
        edges = [-edge for edge in before[:0:-1]] + after if last_tick // PHASES >= _NEAR_HOURS else [0]
        self.register_buffer("edges", torch.tensor(edges), persistent=False)
        self.ranges, self.first_range = len(edges) - 1, FIRST_HOUR + self.hours
        self.register_buffer("hour_prior", torch.zeros(self.first_range + self.ranges))
        self.register_buffer("minute_prior", torch.zeros(2, PHASES))  # within the hour, and after whole hours
        minutes = torch.arange(PHASES)
        self.register_buffer("landings", (minutes + minutes[:, None]) % PHASES, persistent=False)
        beats = torch.cat([(minutes - minutes[:, None]) % step == 0 for step in _RHYTHMS])
        self.register_buffer("beats", beats.float(), persistent=False)
        self.hour_mixer, self.minute_mixer, self.hour_embeddings = Mixer(width), Mixer(width), table(self.hours, width)
        self.hour_scores, self.minute_scores = (
            output(width, self.first_range + 2 * self.ranges),
            output(width, 2 * PHASES + 2 + len(_RHYTHMS)),
        )

    def counts(self, ticks: Tensor, gaps: Tensor, stays: int) -> tuple[Tensor, Tensor]:
        """How often each hour token and each minute token occurs in `stays` stays with these gaps after these ticks."""
        tokens = self.tokens(ticks, gaps, torch.tensor(False))
        hours = torch.bincount(tokens, minlength=len(self.hour_prior)).float()
        hours[END], moves = stays, gaps[gaps > 0]
        minutes = torch.bincount((moves >= PHASES) * PHASES + moves % PHASES, minlength=2 * PHASES)
        return hours, minutes.view(2, PHASES).float()

    def count(self, ticks: Tensor, gaps: Tensor, stays: int) -> None:
        """Set the priors from the training events."""
        for prior, counts in zip((self.hour_prior, self.minute_prior), self.counts(ticks, gaps, stays), strict=True):
            prior.copy_(log_shares(counts + 0.01))

    def tokens(self, ticks: Tensor, gaps: Tensor, ends: Tensor) -> Tensor:
        hours = gaps // PHASES
        far = self.first_range + self._range_of(hours + self._early(ticks))
        return torch.where(ends, END, torch.where(gaps == 0, TIE, far.where(hours >= self.hours, FIRST_HOUR + hours)))

    def hours_of(self, tokens: Tensor, ticks: Tensor, uniform: Tensor) -> Tensor:
        """The whole hours of drawn tokens; `uniform` picks one within a range."""
        near = (tokens - FIRST_HOUR).clamp(min=0)
        if not self.ranges:
            return near
        ranges = (tokens - self.first_range).clamp(min=0)[:, None]
        least, most = (bound.gather(1, ranges)[:, 0] for bound in self._bounds(ticks))
        far = (least + (uniform * (most - least + 1)).long()).minimum(most)
        return far.where(tokens >= self.first_range, near)

    def hour_logits(self, states: Tensor, ticks: Tensor, may_end: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor]:
        hours, goes_on = torch.arange(self.hours, device=ticks.device), goes_on[:, None]
        legal = [
            goes_on,
            may_end[:, None],
            goes_on & (ticks[:, None] + (hours * PHASES).clamp(min=1) <= self.last_tick),
        ]
        logits = self.hour_scores(self.hour_mixer(states)).float()
        if self.ranges:
            early, (least, most) = self._early(ticks)[:, None], self._bounds(ticks)
            first, near, far, by_landing = logits.split([FIRST_HOUR, self.hours, self.ranges, self.ranges], 1)
            near = near + by_landing.gather(1, self._range_of(hours + early)) * (early < 0)
            logits, legal = torch.cat([first, near, far], 1), [*legal, goes_on & (least <= most)]
        return logits + self.hour_prior, torch.cat(legal, 1)

    def without_leaps(self, legal: Tensor, ticks: Tensor, last: Tensor) -> Tensor:
        """Rule out the ranges that lie past the `last` ticks."""
        near, far = legal.split([self.first_range, self.ranges], 1)
        return torch.cat([near, far & (self._bounds(ticks)[0] * PHASES <= (last - ticks)[:, None])], 1)

    def hastened_hours(self, logits: Tensor, legal: Tensor, haste: Tensor) -> Tensor:
        """Favour shorter gaps, or longer ones. A tie and the end keep their chances."""
        still, moves = logits.where(legal, -1e4).split([FIRST_HOUR, logits.shape[1] - FIRST_HOUR], 1)
        hours = torch.arange(moves.shape[1], device=moves.device).clamp(max=self.hours)
        tilted = hastened(moves, hours + 1 / 3, haste)
        return torch.cat([still, tilted.log_softmax(1) + moves.logsumexp(1, keepdim=True)], 1)

    def minute_logits(self, states: Tensor, ticks: Tensor, hours: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
        """A gap is scored by its length, by the minute that it lands on, and by how often the stay was there before."""
        minutes = torch.arange(PHASES, device=ticks.device)
        landing = lookup(self.landings, ticks % PHASES)
        own = lookup(self.hour_embeddings, hours.clamp(max=self.hours - 1))
        scores = self.minute_scores(self.minute_mixer(states + own)).float()
        by_length, by_landing, ever, often, habit = scores.split([PHASES, PHASES, 1, 1, len(_RHYTHMS)], 1)
        shares = habit[..., None] * (3 * phases / (1 + phases.sum(1, keepdim=True)))[:, None]
        by_landing = by_landing + ever * phases.clamp(max=1) + often * phases.log1p() + shares.flatten(1) @ self.beats
        logits = by_length + by_landing.gather(1, landing) + lookup(self.minute_prior, hours.clamp(max=1))
        room = (self.last_tick - ticks - hours * PHASES)[:, None]
        return logits, (minutes <= room) & ((minutes > 0) | (hours > 0)[:, None])

    def errors(
        self, states: Tensor, ticks: Tensor, legal: tuple[Tensor, Tensor], phases: Tensor, gaps: Tensor, ends: Tensor
    ) -> Tensor:
        """`legal` says where a stay may end, and where it may go on."""
        tokens = self.tokens(ticks, gaps, ends)
        moves = Subset(tokens >= FIRST_HOUR)
        minutes = self.minute_logits(*map(moves, (states, ticks, gaps // PHASES, phases)))
        hour_errors = summed_errors(*self.hour_logits(states, ticks, *legal), tokens)
        return hour_errors + summed_errors(*minutes, moves(gaps) % PHASES)

    def _early(self, ticks: Tensor) -> Tensor:
        """Minus the hours that are left until the stay starts."""
        return ((ticks - self.origin) // PHASES).clamp(max=0)

    def _range_of(self, hours: Tensor) -> Tensor:
        return (torch.bucketize(hours, self.edges.to(hours.device), right=True) - 1).clamp(0, max(0, self.ranges - 1))

    def _bounds(self, ticks: Tensor) -> tuple[Tensor, Tensor]:
        """[events, ranges]: the fewest and the most hours that each range can stand for."""
        edges = self.edges - self._early(ticks)[:, None]
        return edges[:, :-1].clamp(min=self.hours), (edges[:, 1:] - 1).minimum(
            (self.last_tick - ticks[:, None]) // PHASES
        )


def hastened(logits: Tensor, gaps: Tensor, haste: Tensor) -> Tensor:
    return logits - haste[:, None].clamp(-_MOST_TILT, _MOST_TILT) * gaps.log()


def _growing(hours: int) -> list[int]:
    edges = [0]
    while edges[-1] < hours:
        edges.append(max(edges[-1] + 1, int(edges[-1] * _GROWTH)))
    return edges
