"""Where a stay stands: on its clock, and against its plan.

A long stay's number of events is drawn first, with its attributes. That number, the stay's end and its admission's
span are its plan, which leads its features. Events after the discharge are not planned. A length of 0 means no plan.
"""

import math

import torch
from torch import Tensor, nn

from rawmed.models.direct.layers import log_bucket, lookup, table

PLAN_PLACES = {None: 0, "end": 1, "admitted": 2, "discharged": 3}  # the number of events, and then minutes
PLAN = len(PLAN_PLACES)
PERIODS = 7
# Long means over a day outside the admission.
UNTIMED, LONG_BEFORE, BEFORE, DURING, AFTER, DISCHARGED, LONG_AFTER = range(PERIODS)
_WAVES, _MOST_MARKS, _BUCKETS = 16, 4096, 24
_EVEN_MINUTES = 240  # from the start, beyond which a long clock runs in logarithms


class Clock(nn.Module):
    waves: Tensor

    def __init__(self, width: int, origin: int, last_tick: int, minutes_per_tick: float) -> None:
        super().__init__()
        self._origin, self._scale, self._even = origin, minutes_per_tick / _EVEN_MINUTES, last_tick <= _MOST_MARKS
        self._first, self._last = (math.asinh((tick - origin) * self._scale) for tick in (0, last_tick))
        marks = min(last_tick, _MOST_MARKS)
        share = torch.arange(marks + 1)[:, None] / max(1, marks)
        angles = share * torch.arange(1, _WAVES + 1) * torch.pi
        waves = torch.cat([angles.cos(), angles.sin(), (1.001 - share).log() / 2], 1) / 2
        self.register_buffer("waves", waves, persistent=False)
        self.mix = nn.Linear(waves.shape[1], width, bias=False)

    def forward(self, ticks: Tensor) -> Tensor:
        if not self._even:
            share = (((ticks - self._origin) * self._scale).asinh() - self._first) / (self._last - self._first)
            ticks = (share * _MOST_MARKS).long().clamp(0, _MOST_MARKS)
        return self.mix(lookup(self.waves, ticks))


class Pace(nn.Module):
    """Embeds the events and the time that are left, and whether the one is running out before the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.events, self.leads, self.times = (table(2 * _BUCKETS * own, width) for own in (1, 1, PLAN - 1))

    def forward(self, index: Tensor, length: Tensor, minutes: Tensor, marks: Tensor) -> Tensor:
        """`marks` are the plan's minutes."""
        left, known, end = (length - index).clamp(min=0), length > 0, marks[:, 0]
        ahead, to_marks = end - minutes, marks - minutes[:, None]
        lead = ((left + 1) / (length + 1) * (end.abs() + 30) / (ahead.clamp(min=0) + 30)).log()
        lead = ((lead * 3).asinh() * 6 + _BUCKETS).long().clamp(1, 2 * _BUCKETS - 1)
        times = to_marks.sign().long() * log_bucket(to_marks.abs() / 5, _BUCKETS, 2)
        times += _BUCKETS * torch.arange(1, 2 * (PLAN - 1), 2, device=times.device)
        events = (1 + log_bucket(left, 2 * _BUCKETS - 1, 2)) * known
        return lookup(self.events, events) + lookup(self.leads, lead * known) + lookup(self.times, times).sum(1)
