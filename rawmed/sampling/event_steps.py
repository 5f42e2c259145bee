"""Drawing one event for each row, in one step of the transformer."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Randomness, Truncation, uniform
from rawmed.models.direct.cells import OPEN, draw_cell
from rawmed.models.direct.history import PHASES, RunningHistory
from rawmed.models.direct.memory import CellMemory, Past
from rawmed.models.direct.model import CELLS, END_TICK, ITEM, TICK, EventModel, Moment
from rawmed.models.direct.time_head import END, FIRST_HOUR, hastened
from rawmed.models.drawing import draw_token
from rawmed.models.subset import Subset
from rawmed.sampling.cache import CachedTransformer
from rawmed.sampling.steps import Request

_HOUR, _MINUTE, _WITHIN_RANGE, _WITHIN_SPAN, _ITEM, _FIRST_CELL = range(6)  # an event's numbers; a cell takes two


class EventSteps:
    def __init__(
        self, model: EventModel, compute: Compute, rows: int, truncation: Truncation, seed: int, exact: bool
    ) -> None:
        self.model, self.compute, self.rows, self._truncation, self._seed = model, compute, rows, truncation, seed
        self.block = 2 + model.cells.series.shape[1]
        self._transformer = CachedTransformer(model.transformer, rows, model.shape.longest, 0, compute, exact)
        self._history = RunningHistory(rows, model.items, compute.device)
        self._memory = CellMemory(model.cells.series, model.cells.forms, rows)

    def ends(self, blocks: NDArray[np.integer]) -> NDArray[np.bool_]:
        return blocks[:, TICK] == END_TICK

    def minutes(self, blocks: NDArray[np.integer]) -> NDArray[np.float64]:
        return self.model.shape.minutes(blocks[:, TICK])

    def codes(self, blocks: NDArray[np.integer]) -> NDArray[np.integer]:
        return blocks[:, ITEM:]

    def blocks(self, minutes: NDArray[np.float64], codes: NDArray[np.integer]) -> NDArray[np.int64]:
        return np.column_stack([self.model.shape.ticks(minutes), codes])

    @torch.inference_mode()
    def draw(self, request: Request) -> Tensor:
        model, open_cells = self.model, torch.full_like(request.previous[:, CELLS], OPEN)
        with self.compute.autocast():
            moment = self.moment(request)
            ticks, ends = self._ticks(request, moment)
            states = model.item_states_at(moment, ticks)
            items = draw_token(
                *model.item_logits(states, moment, ticks), self._random(request, _ITEM), self._truncation
            )
            states, predicted = model.cell_states(states, moment, ticks, items)
            drawn = partial(draw_cell, random=self._random(request, _FIRST_CELL), truncation=self._truncation)
            cells = model.cells(states, items, self.past(request.rows, items), predicted, open_cells, drawn)
        blocks = torch.cat([torch.stack([ticks.masked_fill(ends, END_TICK), items], 1), cells], 1)
        # Only a given event is forced here, and then all of it.
        return blocks.where(request.forced < 0, request.forced)

    def moment(self, request: Request) -> Moment:
        """Take in each row's previous event, and step the transformer."""
        model, (rows, index, previous) = self.model, request[:3]
        items, started = previous[:, ITEM].contiguous(), index > 0
        forms = model.cells.forms_of(items, previous[:, CELLS]) * started[:, None]
        self._memory.note(rows, items, previous[:, CELLS], forms)
        self._memory.clear(rows, started)
        history = self._history.after(rows, items, previous[:, TICK], model.cells.main_scores(items, forms), started)
        moment = model.moment(previous, forms, index, request.features, history)
        return moment._replace(states=self._transformer.step(moment.states, index, rows))

    def past(self, rows: Tensor, items: Tensor) -> Past:
        return self._memory.recall(rows, items)

    def _ticks(self, request: Request, moment: Moment) -> tuple[Tensor, Tensor]:
        """Truncating the times would thin out long gaps and the end of the stay."""
        head, whole, random = (
            self.model.time_head,
            Truncation(self._truncation.temperature),
            self._random(request, _HOUR),
        )
        logits, legal = head.hour_logits(moment.states, moment.tick, *self.model.may_end_or_go_on(moment))
        if planned := self.model.shape.planned:
            span, haste = self.model.span_of_next(moment), self.model.haste(moment)
            legal = head.without_leaps(legal, moment.tick, span[1])
            logits = head.hastened_hours(logits, legal, haste)
        tokens = draw_token(logits, legal, random, whole)
        moves = Subset(tokens >= FIRST_HOUR)
        ticks, streams, counters = map(moves, (moment.tick, random.streams, random.counters))
        within = uniform(Randomness(random.seed, streams, counters + _WITHIN_RANGE))
        hours = head.hours_of(moves(tokens), ticks, within)
        logits, legal = head.minute_logits(moves(moment.states), ticks, hours, moves(moment.history.phases))
        if planned:
            gaps = hours[:, None] * PHASES + torch.arange(PHASES, device=hours.device).clamp(min=1)
            logits = hastened(logits, gaps, moves(haste))
        minutes = draw_token(logits, legal, Randomness(random.seed, streams, counters + _MINUTE), whole)
        drawn = moves.put(moment.tick, ticks + hours * PHASES + minutes)
        if planned:  # a time that is too early or too late moves to what is left of the span
            first, last = span[0].clamp(min=self.model.shape.first_tick), span[1]
            drawn = drawn.where(drawn >= span[0], drawn - moment.tick + first)
            anywhere = uniform(self._random(request, _WITHIN_SPAN)) * (last - first)
            drawn = drawn.where(drawn <= last, last - anywhere.long())
        return drawn, tokens == END

    def _random(self, request: Request, number: int) -> Randomness:
        return Randomness(self._seed, request.streams, request.draws * (_FIRST_CELL + 2 * self.block) + number)
