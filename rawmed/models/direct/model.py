"""The event-step model. A block is an event's tick, its item and its cells' value ids; the tick -1 ends a stay."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import dropout

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.cohort.grid import to_ticks
from rawmed.models.conditioning import Conditioning
from rawmed.models.direct.cells import Cell, Cells
from rawmed.models.direct.course import AFTER, BEFORE, DURING, LONG_AFTER, LONG_BEFORE, PLAN, UNTIMED, Clock, Pace
from rawmed.models.direct.history import PHASES, History
from rawmed.models.direct.item_head import ItemHead
from rawmed.models.direct.layers import IGNORED, Mixer, log_bucket, lookup, summed_errors, table
from rawmed.models.direct.memory import Past
from rawmed.models.direct.time_head import TimeHead
from rawmed.models.transformer import Transformer, TransformerShape

TICK, ITEM, CELLS = 0, 1, slice(2, None)
END_TICK = -1
EVENTS_AT_ONCE = 16_384
_BUCKETS, _RELATED_ITEMS = 40, 64
_USUAL_BACKLOGS = 0.1, 0.9  # quantiles of the real ones
_WORST_BACKLOG = 0.7  # above the usual: twice the events for the time that is left
_SLACK = 0.01  # of a stay, so that its last moments count as neither late nor early
_DAY, _NEVER = 1440, 1e12
_HORIZON_MINUTES = 2 * _DAY  # beyond which all earlier events are equally long ago


class EventShape(BaseModel):
    transformer: TransformerShape
    minutes_per_tick: float
    last_tick: int
    origin: int = 0  # the tick at which a stay starts
    first_tick: int = 0  # of timed events
    untimed: bool = False  # there are events with no time, which have tick 0 to themselves
    planned: bool = False
    min_events: int
    max_events: int
    features: int  # of a stay's attributes
    series: int = 0  # pairs of an item and a column

    @property
    def longest(self) -> int:
        return self.max_events + 1

    @property
    def plan(self) -> int:
        """How many of the features are the plan."""
        return PLAN * self.planned

    def ticks(self, minutes: NDArray[np.float64]) -> NDArray[np.int64]:
        ticks = to_ticks(np.nan_to_num(minutes), self.minutes_per_tick) + self.origin
        return ticks.clip(self.first_tick, self.last_tick) * np.isfinite(minutes)

    def minutes(self, ticks: NDArray[np.integer]) -> NDArray[np.float64]:
        minutes = (ticks.clip(self.first_tick) - self.origin) * np.float64(self.minutes_per_tick)
        return np.where(ticks == 0, np.nan, minutes) if self.untimed else minutes


class Moment(NamedTuple):
    """All that the heads know just before an event."""

    states: Tensor
    tick: Tensor
    item: Tensor  # of the event before
    number: Tensor  # of this event in its stay
    features: Tensor
    history: History
    related: Tensor  # [3, events, common items]: the history's `latest` for each


class EventModel(nn.Module):
    related: Tensor
    last_period: Tensor
    usual_backlogs: Tensor

    def __init__(self, shape: EventShape, codec: DirectCodec) -> None:
        super().__init__()
        self.shape, self.items = shape, codec.vocabulary.first_items[-1]
        width, related = shape.transformer.width, min(_RELATED_ITEMS, self.items)
        self.transformer, self.cells = Transformer(shape.transformer), Cells(codec, width)
        self._horizon, described = (
            min(shape.last_tick, int(_HORIZON_MINUTES / shape.minutes_per_tick) + 1),
            shape.features - shape.plan,
        )
        self.time_head = TimeHead(width, shape.origin, shape.last_tick)
        self.item_head = ItemHead(width, self.items, self._horizon)
        self.item_inputs, self.value_inputs, self.item_states = (table(self.items, width) for _ in range(3))
        self.counts, self.gaps, self.ages = (table(_BUCKETS, width) for _ in range(3))
        self.clock = Clock(width, shape.origin, shape.last_tick, shape.minutes_per_tick)
        self.pace = Pace(width) if shape.planned else None
        self.summary = nn.Linear(4 * related + PHASES, width, bias=False)
        # Each item's main value, as a linear function of the common items' latest values.
        self.regression = nn.Parameter(torch.zeros(self.items, 2 * related))
        self.conditioning = Conditioning(described, width, shape.transformer.dropout)
        self.shifts = nn.Parameter(torch.zeros(self.items, described))  # of each item's main value
        self._related = related
        self.register_buffer("last_period", torch.tensor(LONG_AFTER))  # that any training event is in
        self.register_buffer("usual_backlogs", torch.tensor([-_NEVER, _NEVER]))
        self.register_buffer("related", torch.arange(self.items).clamp(max=related))  # each item's rank, up to that

    def hidden_matrices(self) -> Iterator[Tensor]:
        mixers = (layer for module in self.modules() if isinstance(module, Mixer) for layer in (module.up, module.down))
        yield from self.transformer.hidden_matrices()
        yield from (layer.weight for layer in mixers)

    def biases(self) -> list[list[Tensor]]:
        """For each kind of token in `token_counts`, what is added to its logits."""
        head, cells = self.time_head, ([head.prior] for head in self.cells.columns)
        return [[head.hour_prior], [head.minute_prior.view(-1)], [self.item_head.prior], *cells]

    def token_counts(
        self, before: NDArray[np.int64], ticks: NDArray[np.int64], codes: NDArray[np.integer], stays: int
    ) -> list[Tensor]:
        hours, minutes = self.time_head.counts(torch.from_numpy(before), torch.from_numpy(ticks - before), stays)
        items = torch.from_numpy(np.bincount(codes[:, 0], minlength=self.items)).float()
        parts = (self.cells.class_counts(*part) for part in self.in_parts(codes))
        cells = (counts.cpu() for counts in reduce(lambda left, right: list(map(torch.add, left, right)), parts))
        return [hours, minutes.flatten(), items, *cells]

    def in_parts(self, codes: NDArray[np.integer]) -> Iterator[tuple[Tensor, Tensor]]:
        """Items and value ids, of so few events that their bins fit in memory."""
        for part in torch.from_numpy(codes).split(EVENTS_AT_ONCE):
            part = part.to(self.related.device).long()
            yield part[:, 0], part[:, 1:]

    def count(self, previous: Tensor, current: Tensor, index: Tensor, plans: Tensor) -> None:
        """Set the priors from the training events."""
        ends = current[:, TICK] == END_TICK
        before, (ticks, items) = previous[~ends, TICK], current[~ends].T
        self.time_head.count(before, ticks - before, int(ends.sum()))
        periods = self._periods(ticks, plans[~ends])
        self.item_head.count(ends.cumsum(0)[~ends], items, periods, self.cells.tables)
        self.last_period.fill_(max(DURING, int(periods.max())))
        if self.shape.planned and len(backlogs := self._backlogs(before, index[~ends], plans[~ends]).numpy()):
            low, high = np.quantile(backlogs, _USUAL_BACKLOGS)
            self.usual_backlogs.copy_(torch.tensor([min(low, 0), max(high, 0)]))
        self.related.copy_(
            self.item_head.prior.argsort(descending=True, stable=True).argsort().clamp(max=self._related)
        )

    def moment(self, previous: Tensor, forms: Tensor, index: Tensor, features: Tensor, history: History) -> Moment:
        """The moment after the `previous` events, which `history` includes. Its states are the transformer's inputs."""
        items, ticks = previous[:, ITEM].contiguous(), previous[:, TICK].contiguous()
        scores = self.cells.main_scores(items, forms)[:, None]
        event = lookup(self.item_inputs, items).addcmul(lookup(self.value_inputs, items), scores)
        event = (event + self.cells.embed(forms)) * (index > 0)[:, None]
        places = lookup(self.related, history.items).add(history.events, alpha=self._related + 1)
        related = history.latest.new_zeros(3, len(items) * (self._related + 1))
        related = related.scatter_(1, places.expand(3, -1), history.latest.T).view(3, len(items), -1)[..., :-1]
        (counts, last, scores), occurred = related, related[0].sign()
        ago = last - ticks[:, None]
        recent = (ago * (12 / (self._horizon + 1))).exp_().mul_(occurred)
        ahead = history.phases.gather(1, lookup(self.time_head.landings, ticks % PHASES))
        habits = (ahead * (9 / (1 + index[:, None]))).sqrt_()
        summary = self.summary(torch.cat([(counts + 1).log_(), scores, (ago.sign() + 1) * occurred, recent, habits], 1))
        place = self._place(ticks, index, features) + lookup(self.counts, log_bucket(index, _BUCKETS, 5))
        inputs = event.add(summary, alpha=0.5) + place + self.conditioning(features[:, self.shape.plan :])
        return Moment(inputs, ticks, items, index, features, history, related)

    def item_states_at(self, moment: Moment, ticks: Tensor) -> Tensor:
        """The state once the next event's time is known."""
        gaps = lookup(self.gaps, log_bucket(ticks - moment.tick, _BUCKETS, 3))
        return moment.states + gaps + self._place(ticks, moment.number, moment.features)

    def may_end_or_go_on(self, moment: Moment) -> tuple[Tensor, Tensor]:
        index, shape = moment.number, self.shape
        may_end, goes_on = index >= shape.min_events, index < shape.max_events
        if not shape.planned:
            return may_end, goes_on
        length = self._length(moment.tick, moment.features)
        may_end = may_end & (index >= length)
        goes_on = goes_on & (~may_end | (length == 0) | (self.last_period > AFTER))
        return ~goes_on | may_end, goes_on

    def span_of_next(self, moment: Moment) -> tuple[Tensor, Tensor]:
        """The next event's first and last tick. A planned one leaves time for the rest; others follow the discharge."""
        length, limit = self._length(moment.tick, moment.features), self._planned_until(moment.features)
        left = (length - moment.number - 1) / length.clamp(min=1)
        needed = (left + _SLACK) / (self.usual_backlogs[1] + _WORST_BACKLOG).exp() - _SLACK
        last = limit - (needed.clamp(0, 1) * (limit - self.shape.origin)).long()
        last = last.where(moment.number < length, self._until(moment.features, self.last_period)).maximum(moment.tick)
        return (limit + 1).minimum(last).where((moment.number >= length) & (length > 0), moment.tick), last

    def haste(self, moment: Moment) -> Tensor:
        """The logarithm of how much faster events must come, once a stay is further off its plan than real ones get.

        A cohort has too few stays for the model to learn this. Only a stay whose end is known is slowed down.
        """
        backlogs, (low, high) = self._backlogs(moment.tick, moment.number, moment.features), self.usual_backlogs
        ends = self._planned_until(moment.features) < self.shape.last_tick
        return (backlogs - high).clamp(min=0) + (backlogs - low).clamp(max=0) * ends

    def item_logits(self, states: Tensor, moment: Moment, ticks: Tensor) -> tuple[Tensor, Tensor]:
        periods = self._periods(ticks, moment.features) if self.shape.origin or self.shape.planned else None
        return self.item_head.logits(states, ticks, moment.history, moment.item * (ticks == moment.tick), periods)

    def cell_states(self, states: Tensor, moment: Moment, ticks: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """The state once the item is known too, and the main value that the other items predict."""
        history, (_, last, scores) = moment.history, moment.related
        own = (history.items == lookup(items, history.events)) & (history.latest[:, 0] > 0)
        since = torch.zeros_like(ticks).scatter_add_(0, history.events, (history.latest[:, 1].long() + 1) * own)
        age = (1 + log_bucket(ticks - since + 1, _BUCKETS - 1, 2)) * (since > 0)
        present = (last - ticks[:, None]).sign_().add_(1)
        predicted = (lookup(self.regression, items) * torch.cat([scores / 2, scores * present], 1)).sum(1)
        predicted = predicted + (lookup(self.shifts, items) * moment.features[:, self.shape.plan :]).sum(1) / 2
        return states + lookup(self.item_states, items) + lookup(self.ages, age), predicted

    def forward(self, moment: Moment, current: Tensor, past: Past) -> Tensor:
        """The summed negative log-likelihood of the `current` blocks."""
        moment = moment._replace(states=dropout(moment.states, self.shape.transformer.dropout, self.training))
        ends, items, ids = current[:, TICK] == END_TICK, current[:, ITEM].contiguous(), current[:, CELLS]
        ticks = current[:, TICK].maximum(moment.tick)
        gaps, classes = ticks - moment.tick, self.cells.classes_of(items, ids)
        legal = self.may_end_or_go_on(moment)
        errors = [self.time_head.errors(moment.states, moment.tick, legal, moment.history.phases, gaps, ends)]
        states = self.item_states_at(moment, ticks)
        errors.append(summed_errors(*self.item_logits(states, moment, ticks), items.where(~ends, IGNORED)))
        states, predicted = self.cell_states(states, moment, ticks, items)

        def score(cell: Cell) -> None:
            errors.append((cell.errors(ids, classes) * ~cell.own(ends)).sum())

        self.cells(states, items, past, predicted, ids, score)
        return torch.stack(errors).sum()

    def _place(self, ticks: Tensor, index: Tensor, features: Tensor) -> Tensor:
        if not self.pace:
            return self.clock(ticks)
        return self.clock(ticks) + self.pace(
            index, self._length(ticks, features), self._minutes(ticks), self._marks(features)
        )

    def _length(self, ticks: Tensor, plans: Tensor) -> Tensor:
        """A stay that runs out of time gives up its plan, or its last events would pile up."""
        return plans[:, 0] * (ticks < self._planned_until(plans))

    def _backlogs(self, ticks: Tensor, index: Tensor, plans: Tensor) -> Tensor:
        """The logarithm of the share of its events that a stay has left, over the share of its time."""
        length, limit = self._length(ticks, plans), self._planned_until(plans)
        events, time = (length - index) / length.clamp(min=1), (limit - ticks) / (limit - self.shape.origin + 1)
        ratio = (events.clamp(min=0) + _SLACK) / (time.clamp(0, 1) + _SLACK)
        return ratio.log() * (index < length) * (ticks >= self.shape.origin)

    def _planned_until(self, plans: Tensor) -> Tensor:
        return self._until(plans, self.last_period.clamp(max=AFTER))

    def _until(self, plans: Tensor, period: Tensor) -> Tensor:
        """The last tick of a period from DURING on."""
        shape, minutes = self.shape, self._period_ends(plans).index_select(1, period[None] - DURING)[:, 0]
        ticks = (minutes.double() / shape.minutes_per_tick * (1 + 1e-6)).long() + shape.origin
        return ticks.clamp(shape.origin, shape.last_tick)

    def _period_ends(self, plans: Tensor) -> Tensor:
        """[events, periods from DURING on], in minutes."""
        end, _, discharged = self._marks(plans).unbind(1)
        discharged = discharged.maximum(end)
        return torch.stack([end, discharged, discharged + _DAY, torch.full_like(end, _NEVER)], 1)

    def _minutes(self, ticks: Tensor) -> Tensor:
        return (ticks - self.shape.origin) * self.shape.minutes_per_tick

    def _marks(self, plans: Tensor) -> Tensor:
        shape = self.shape
        return plans[:, 1:PLAN].clamp(max=(shape.last_tick - shape.origin) * shape.minutes_per_tick)

    def _periods(self, ticks: Tensor, plans: Tensor) -> Tensor:
        periods = torch.where(ticks < self.shape.origin, BEFORE, DURING)
        if self.shape.planned:
            now, admitted = self._minutes(ticks), self._marks(plans)[:, 1]
            periods = periods + (now[:, None] > self._period_ends(plans)).sum(1) * (periods == DURING)
            periods = periods.masked_fill(now < admitted.clamp(max=0) - _DAY, LONG_BEFORE)
        return periods.masked_fill((ticks == 0) & self.shape.untimed, UNTIMED)
