"""All cells of an event, column after column. A cell that the item or an earlier cell settles skips the network."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.direct.numbers import BINS
from rawmed.codecs.direct.slots import FIRST_COPY, Slot, SlotArrays
from rawmed.codecs.direct.values import NULL
from rawmed.kernels.constrained_draw import Randomness, Truncation, uniform
from rawmed.models.direct.cell_head import CellHead, Clues
from rawmed.models.direct.forms import SCORES, Forms
from rawmed.models.direct.layers import Mixer, lookup, table
from rawmed.models.direct.memory import KNOWN, Past
from rawmed.models.drawing import draw_token
from rawmed.models.subset import FIXED, Subset

OPEN = -1  # a cell that is neither given nor settled
_USUAL_CELLS = 16


class Cell(NamedTuple):
    """One column of some events, about to be chosen."""

    head: CellHead
    own: Callable[[Tensor], Tensor]  # picks these events from the batch
    clues: Clues
    logits: Tensor
    legal: Tensor

    def errors(self, ids: Tensor, classes: Tensor) -> Tensor:
        """`ids` and `classes` are those of the whole batch."""
        own = (self.own(part[:, self.head.slot.place]) for part in (ids, classes))
        return self.head.errors(self.logits, self.legal, self.clues, *own)


def draw_cell(cell: Cell, random: Randomness, truncation: Truncation) -> Tensor:
    """The value ids of a cell. `random` is that of all events; each column takes the next two of its numbers."""
    random = Randomness(random.seed, cell.own(random.streams), cell.own(random.counters) + 2 * cell.head.slot.place)
    tokens = draw_token(cell.logits, cell.legal, random, truncation)
    return cell.head.resolve(tokens, cell.clues, uniform(random._replace(counters=random.counters + 1)))


Choose = Callable[[Cell], Tensor | None]  # gives the cell's value ids, or None if they are all given


class Cells(nn.Module):
    series: Tensor
    widths: Tensor
    in_column: Tensor
    rules: Tensor
    certain: Tensor
    tables: Tensor
    fractional: Tensor
    scores: Tensor

    def __init__(self, codec: DirectCodec, width: int) -> None:
        super().__init__()
        vocabulary, values = codec.vocabulary, codec.values
        self._first_items, self.count, self._tables = vocabulary.first_items, vocabulary.cells, len(vocabulary.tables)
        size = self._first_items[-1], self.count
        # A series is one column with one item, or with all items if it describes the stay.
        series, rules = np.arange(1, np.prod(size) + 1).reshape(size), np.zeros((*size, 6), np.int64)
        widths = np.repeat([len(table.dependent) for table in vocabulary.tables], np.diff(self._first_items))
        filled = np.arange(self.count) < widths[:, None]
        certain, self.columns = np.zeros((*size, self.count), bool), []
        for slot, arrays in zip(vocabulary.slots, codec.arrays, strict=True):
            own = vocabulary.places(slot)
            series[own] = series[own][:1] if slot.per_stay else series[own]
            rules[own][:, 0], rules[own][:, 1:3] = _only_values(slot, arrays), arrays.spans
            # The last cell of a column that describes the stay may have been another item's, unless it is a number.
            rules[own][:, 3:] = slot.whole, slot.is_main, values.first_number if slot.per_stay else 0
            certain[own][:, slot.copies] = arrays.certain & (arrays.counts[:, FIRST_COPY : slot.first_bin] > 0)
            self.columns.append(CellHead(slot, arrays, len(values), width))
        distinct, series = np.unique(series * filled, return_inverse=True)  # the padding of narrow tables shares one
        self.series_count, self._narrower = len(distinct), set(widths.tolist())
        self._at = [
            [head for head in self.columns if head.slot.place == at and len(head.prior)] for at in range(self.count)
        ]
        buffers = {
            "series": series.reshape(size),
            "widths": widths,
            "in_column": (filled.cumsum(0) - 1).clip(0).ravel(),
            "rules": rules.reshape(-1, 6),
            "certain": certain.reshape(series.size, self.count),
            "tables": np.repeat(np.arange(self._tables), np.diff(self._first_items)),
            "fractional": np.pad(values.numbers % 1 != 0, (values.first_number, 0)).astype(np.int64),
            "scores": SCORES,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, torch.as_tensor(buffer), persistent=False)
        self._spread = max(1, min(self.count, _USUAL_CELLS)) ** 0.5
        self.heads, self.forms, self.mixer = nn.ModuleList(self.columns), Forms(codec, width), Mixer(width)
        self.items = nn.ParameterList(table(max(1, items), width) for items in filled.sum(0))
        self.earlier = nn.ParameterList(table(self._tables * KNOWN, width, 0.2) for _ in range(self.count))

    def forms_of(self, items: Tensor, ids: Tensor) -> Tensor:
        return self.forms.of(self._places(items).flatten(), ids.flatten()).view_as(ids)

    def classes_of(self, items: Tensor, ids: Tensor) -> Tensor:
        """Each cell's own class in its head."""
        return lookup(self.forms.classes, self.forms_of(items, ids))

    def scores_of(self, items: Tensor, ids: Tensor) -> Tensor:
        return lookup(self.forms.scores, self.forms_of(items, ids))

    def class_counts(self, items: Tensor, ids: Tensor) -> list[Tensor]:
        """For each head, how often each item has each class."""
        classes, tables, counts = self.classes_of(items, ids), lookup(self.tables, items), []
        for head in self.columns:
            own, size = tables == head.slot.table, head.prior.shape
            places = (items[own] - self._first_items[head.slot.table]) * size[1] + classes[own, head.slot.place]
            counts.append(torch.bincount(places, minlength=size.numel()).view(size).float())
        return counts

    def smooth_counts(self, counts: list[Tensor]) -> list[Tensor]:
        """Calibration targets. The real bin counts would bring back the sampling noise that identifies members."""
        return [head.smooth_counts(head_counts) for head, head_counts in zip(self.columns, counts, strict=True)]

    def main_scores(self, items: Tensor, forms: Tensor) -> Tensor:
        return (lookup(self.forms.scores, forms) * lookup(self.rules[:, 4], self._places(items))).sum(1)

    def embed(self, forms: Tensor) -> Tensor:
        """[events, width]: all of each event's cells."""
        if not self.count:
            return self.forms.orders.new_zeros(len(forms), self.forms.orders.shape[1])
        return embedding_bag(forms, self.forms.embeddings().forms, mode="sum", padding_idx=0) / self._spread

    def forward(
        self,
        states: Tensor,
        items: Tensor,
        past: Past,
        predicted: Tensor,
        given: Tensor,
        choose: Choose,
        slopes: Tensor | None = None,
    ) -> Tensor:
        """Go through each event's columns, letting `choose` settle those that `given` leaves OPEN. Returns all ids.

        `predicted` is the main value's normal score. In one table alone, [columns, columns] `slopes` can predict
        every column's from those before it.
        """
        row, main, embeddings = given.clone(), torch.zeros_like(items), self.forms.embeddings().columns
        events = torch.arange(len(items), device=items.device)
        for place in range(self.count):
            if place in self._narrower and not FIXED.get():
                going = Subset(lookup(self.widths, items) > place)
                if not going:
                    break
                events, states, items, main, predicted = map(going, (events, states, items, main, predicted))
            places, known = items * self.count + place, lookup(row, events)
            settled, low, high, whole, is_main, least_last = lookup(self.rules, places).split(1, 1)
            offered = known[:, :0]
            if any(head.slot.copies for head in self._at[place]):
                earlier = known[:, :place]
                fits = (earlier >= low) & (earlier <= high) & (lookup(self.fractional, earlier) * whole == 0)
                offered = earlier * fits
                bound = (offered * lookup(self.certain, places)[:, :place]).amax(1, keepdim=True)
                settled = bound.where(bound != NULL, settled)
            ids, unsettled = settled[:, 0], Subset(settled[:, 0] == OPEN)
            if unsettled:
                own = unsettled(events)
                before = Past(*(part[own, place] for part in past))
                last = before.cells[:, :1]
                sources = torch.cat([last * (last >= unsettled(least_last)), unsettled(offered)], 1)
                expected = predicted * is_main[:, 0]
                if slopes is not None:
                    expected = self.scores_of(items, known.clamp(min=NULL))[:, :place] @ slopes[place, :place]
                parts = map(unsettled, (states, items, expected))
                ids = unsettled.put(ids, self._choose(place, own, choose, sources, before, *parts))
            row[events, place] = ids = ids.where(known[:, place] == OPEN, known[:, place])
            if place < self.count - 1:
                states = states + lookup(embeddings[place], lookup(self.forms.in_column, self.forms.of(places, ids)))
                states = states + self.forms.comparisons(places, ids, main) if place else states
                main = main + ids * is_main[:, 0]
        return row.clamp_(min=NULL)

    def _choose(
        self, place: int, events: Tensor, choose: Choose, sources: Tensor, past: Past, *parts: Tensor
    ) -> Tensor:
        (states, items, predicted), known, heads = parts, past.known(self.forms), self._at[place]
        tables, present = lookup(self.tables, items), [head.slot.table for head in heads]
        if not FIXED.get():
            present = tables.unique().tolist() if len(heads) > 1 else present
            heads = [head for head in heads if head.slot.table in present]
        in_table = torch.stack([tables == index for index in present], 1)
        weights = torch.cat([self.earlier[place][index * KNOWN : (index + 1) * KNOWN] for index in present])
        context = (in_table[..., None] * known[:, None]).flatten(1) @ weights
        mixed = self.mixer(
            states + lookup(self.items[place], lookup(self.in_column, items * self.count + place)) + context
        )
        mean_bins = torch.bucketize(known[:, 0].contiguous(), self.scores).clamp(max=BINS - 1)
        anchors = torch.stack([lookup(self.forms.bins, past.cells[:, 1]), mean_bins], 1)
        clues, ids = Clues(mixed, items, sources, anchors, torch.stack([known[:, 1], predicted], 1)), items * 0
        for head, wanted in zip(heads, in_table.unbind(1), strict=True):
            own = Subset(wanted)
            own_clues = Clues(*map(own, clues))
            within = (own_clues.items - self._first_items[head.slot.table]).clamp(0, len(head.prior) - 1)
            own_clues = own_clues._replace(items=within)
            chosen = choose(Cell(head, partial(lookup, index=own(events)), own_clues, *head.logits(own_clues)))
            ids = ids if chosen is None else own.put(ids, chosen)
        return ids

    def _places(self, items: Tensor) -> Tensor:
        return items[:, None] * self.count + torch.arange(self.count, device=items.device)


def _only_values(slot: Slot, arrays: SlotArrays) -> NDArray[np.int64]:
    """For each item, the null or the text that this column always holds, or else OPEN."""
    values = np.array([NULL, *[OPEN] * slot.bins, *slot.texts])
    occurs = np.delete(arrays.counts, range(1, slot.first_bin), 1) > 0
    return np.where(occurs.sum(1) == 1, values[occurs.argmax(1)], OPEN)
