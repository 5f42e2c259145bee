"""Training the event-step model."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rawmed.cluster import ranks
from rawmed.codecs.events import EncodedEvents
from rawmed.models.attributes import StayFeatures, without_length
from rawmed.models.direct.cell_head import RANK_FEATURES
from rawmed.models.direct.cells import Cells
from rawmed.models.direct.history import History, Occurrences, spread
from rawmed.models.direct.layers import lookup
from rawmed.models.direct.memory import Past, pasts_along
from rawmed.models.direct.model import CELLS, END_TICK, EVENTS_AT_ONCE, ITEM, TICK, EventModel, Moment
from rawmed.training.batching import Buckets, Pieces

_HIDDEN_LENGTHS = 0.15
_FORM, _CELLS, _SUMS = 0, slice(1, 4), slice(4, 7)


class Stays:
    """A split as pieces, with what each event's cells held before."""

    def __init__(self, events: EncodedEvents, model: EventModel, features: StayFeatures) -> None:
        shape = model.shape
        ticks = shape.ticks(events.minutes)
        order = np.lexsort((events.items, ticks, events.stays))
        rows = np.column_stack([ticks.astype(np.int32), events.codes])[order]
        end = np.zeros(rows.shape[1], np.int32)
        end[TICK] = END_TICK
        self.pieces = Pieces.of(events.stays[order], rows, end, shape.transformer.context, features.of(events.stays))
        blocks = self.pieces.blocks
        self._widths = lookup(model.cells.widths, blocks[:, ITEM].long())
        self._firsts = 1 + self._widths.cumsum(0) - self._widths
        # Cell after cell with no padding, since one wide table would multiply the memory. Row 0 stands for padding.
        self._cells = torch.zeros(1 + int(self._widths.sum()), _SUMS.stop, dtype=torch.int32)
        scores = self._note_cells(model.cells)
        self._occurrences = Occurrences(self.pieces.index, blocks[:, ITEM].long(), blocks[:, TICK], scores)

    def _note_cells(self, cells: Cells) -> Tensor:
        """Fill in each cell's form and past. Returns each event's main value, as a normal score."""
        blocks, stays = self.pieces.blocks, (self.pieces.index == 0).cumsum(0)
        items, scores = blocks[:, ITEM].long(), torch.zeros(len(blocks))
        tables = lookup(cells.tables, items)

        @cache
        def series(table: int, per_stay: bool) -> tuple[Tensor, Tensor]:
            events = (tables == table).nonzero()[:, 0]
            keys, order = (stays[events] * len(cells.tables) + items[events] * (not per_stay)).sort(stable=True)
            return events[order], keys.diff(prepend=keys[:1] - 1) != 0

        for slot in (head.slot for head in cells.columns if len(head.prior)):
            events, opens = series(slot.table, slot.per_stay)
            ids, places = blocks[events, CELLS.start + slot.place].long(), items[events] * cells.count + slot.place
            forms = torch.cat(list(map(cells.forms.of, places.split(EVENTS_AT_ONCE), ids.split(EVENTS_AT_ONCE))))
            past = pasts_along(opens, ids, forms, cells.forms)
            noted = torch.cat([forms[:, None].int(), past.cells, past.sums.contiguous().view(torch.int32)], 1)
            self._cells.index_copy_(0, self._firsts[events] + slot.place, noted)
            if slot.is_main:
                scores[events] = lookup(cells.forms.scores, forms)
        return scores

    def _padded(self, events: Tensor) -> Tensor:
        """[events, cells]: rows of `_cells`."""
        places = torch.arange(self.pieces.blocks.shape[1] - CELLS.start)
        return (lookup(self._firsts, events)[:, None] + places) * (places < lookup(self._widths, events)[:, None])

    def moments(self, model: EventModel, buckets: Buckets) -> tuple[Moment, Tensor, Past]:
        """For every event of the buckets: the moment before it, its block, and its cells' past.

        Only attention needs the buckets apart. All else runs once over their events together.
        """
        device, pieces, chosen = model.related.device, self.pieces, np.concatenate(buckets)
        starts, lengths = (torch.from_numpy(array[chosen]) for array in (pieces.starts, pieces.lengths))
        owners, steps = spread(lengths)
        places = lookup(starts, owners) + steps
        earlier, noted = (places - 1).clamp(min=0), lookup(self._cells, self._padded(places)).to(device)
        index, current = (lookup(rows, places).to(device) for rows in (pieces.index, pieces.blocks))
        previous, forms = (
            rows.to(device) * (index > 0).long()[:, None]
            for rows in (lookup(pieces.blocks, earlier), self._cells[self._padded(earlier), _FORM])
        )
        hidden = torch.rand(len(chosen)) < _HIDDEN_LENGTHS * model.training
        features, own = (
            without_length(pieces.features[chosen], hidden, model.shape.planned),
            slice(model.shape.plan, -RANK_FEATURES),
        )
        features[:, own] = model.conditioning.thinned(features[:, own])
        features = lookup(features, owners).to(device)
        history = History(*(part.to(device) for part in self._occurrences.before(starts, lengths)))
        moment = model.moment(previous, forms, index, features, history)
        states = model.transformer.packed(moment.states, index, [pieces.lengths[bucket] for bucket in buckets])
        return (
            moment._replace(states=states),
            current.long(),
            Past(noted[..., _CELLS], noted.view(torch.float32)[..., _SUMS]),
        )


class NextEvent:
    def __init__(self, model: EventModel, train: Stays, valid: Stays, bucket_events: int, batch_size: int | None):
        self.model, self.pieces, self._train, self._valid = model, train.pieces, train, valid
        self._sizes = bucket_events, batch_size
        self._events_per_step = len(train.pieces.blocks) / len(self.epoch(np.random.default_rng(0))) / ranks.count()
        self._held_out = valid.pieces.held_out(bucket_events)

    def hidden_matrices(self) -> Iterator[Tensor]:
        return self.model.hidden_matrices()

    def epoch(self, random: np.random.Generator) -> list[Buckets]:
        return self.pieces.steps(*self._sizes, random)

    def loss(self, batch: Buckets) -> Tensor:
        return self.model(*self._train.moments(self.model, batch)) / self._events_per_step

    def validation_loss(self) -> float:
        total = sum(float(self.model(*self._valid.moments(self.model, [bucket]))) for bucket in self._held_out)
        return total / sum(self._valid.pieces.lengths[bucket].sum() for bucket in self._held_out)
