"""A cell's form is what the network knows of its value: that it is null, which text it is, or its number's bin.

Forms are numbered across all columns, so that the cells of all tables are looked up together.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.direct.numbers import BINS
from rawmed.models.direct.layers import lookup, table
from rawmed.models.subset import Subset

WAVES = 8
RANKS = (torch.arange(BINS) + 0.5) / BINS
SCORES = torch.special.ndtri(RANKS)  # each bin's normal score
RANK_WAVES = (RANKS[:, None] * torch.arange(WAVES) * torch.pi).cos()
_ORDERS = 4  # no comparison, below, equal, above


class Embeddings(NamedTuple):
    forms: Tensor  # [forms, width]. Neighbouring bins are alike
    columns: tuple[Tensor, ...]  # those of each column apart, so that a lookup's gradient is no larger than its column


class Forms(nn.Module):
    """A place is one item with one column: `item * cells + column`. Form 0 pads the rows of narrow tables."""

    slots: Tensor  # of each place, from 1
    starts: Tensor
    first_bins: Tensor
    of_texts: Tensor
    scores: Tensor  # these three: of each form
    bins: Tensor
    classes: Tensor
    waves: Tensor
    by_column: Tensor
    in_column: Tensor

    def __init__(self, codec: DirectCodec, width: int) -> None:
        super().__init__()
        vocabulary, self.first_number = codec.vocabulary, codec.values.first_number
        size, slots = (vocabulary.first_items[-1], vocabulary.cells), vocabulary.slots
        classes, columns = [0], [0]
        self.first_numeric = 1 + sum(1 + len(slot.texts) for slot in slots)
        own_slots, starts = np.zeros(size, np.int64), np.full((*size, BINS), len(codec.values))
        first_bins, of_texts = np.zeros(size, np.int64), np.zeros((1 + len(slots), self.first_number + 1), np.int64)
        for at, (slot, arrays) in enumerate(zip(slots, codec.arrays, strict=True), 1):
            own = vocabulary.places(slot)
            own_slots[own], of_texts[at] = at, len(classes)
            of_texts[at, slot.texts] += 1 + np.arange(len(slot.texts))
            classes += [0, *range(slot.first_text, slot.classes)]
            columns += [slot.place] * (1 + len(slot.texts))
            if slot.bins:
                starts[own], first_bins[own] = arrays.starts, (arrays.starts == arrays.starts[:, :1]).sum(1) - 1
                of_texts[at, -1] = self.first_numeric + (at - 1) * BINS
        columns += [slot.place for slot in slots for _ in range(BINS)]
        order, sizes = np.argsort(columns, kind="stable"), np.bincount(columns)
        self._sizes, self._kept = sizes.tolist(), list[Embeddings]()
        buffers = {
            "by_column": order,
            "in_column": (np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes))[order.argsort()],
            "slots": own_slots.ravel(),
            "starts": starts.reshape(-1, BINS),
            "first_bins": first_bins.ravel(),
            "of_texts": of_texts.ravel(),
            "scores": pad(SCORES.repeat(len(slots)), (self.first_numeric, 0)),
            "bins": pad(torch.arange(BINS).repeat(len(slots)), (self.first_numeric, 0)),
            "classes": classes + [slot.first_bin + at for slot in slots for at in range(BINS)],
            "waves": RANK_WAVES,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, torch.as_tensor(buffer), persistent=False)
        self.texts, self.orders = table(self.first_numeric - 1, width), table((1 + len(slots)) * _ORDERS, width)
        self.smooth = table(len(slots) * WAVES, width)

    def of(self, places: Tensor, ids: Tensor) -> Tensor:
        numeric = Subset(ids >= self.first_number)
        own = numeric(places)
        found = torch.searchsorted(lookup(self.starts, own), numeric(ids)[:, None].contiguous(), right=True)[:, 0] - 1
        bins = numeric.put(torch.zeros_like(ids), found.maximum(lookup(self.first_bins, own)))
        texts = ids.clamp(max=self.first_number).add(lookup(self.slots, places), alpha=self.first_number + 1)
        return lookup(self.of_texts, texts) + bins

    def train(self, mode: bool = True) -> Self:
        self._kept.clear()
        return super().train(mode)

    def embeddings(self) -> Embeddings:
        """While sampling they are worked out once."""
        sampling = not (self.training or torch.is_grad_enabled())
        if sampling and self._kept:
            return self._kept[0]
        numbers = self.waves @ self.smooth.view(-1, WAVES, self.smooth.shape[1])
        forms = pad(torch.cat([self.texts, numbers.flatten(0, 1).float()]), (0, 0, 1, 0))
        embeddings = Embeddings(forms, lookup(forms, self.by_column).split(self._sizes))
        self._kept = [embeddings] * sampling
        return embeddings

    def comparisons(self, places: Tensor, ids: Tensor, main: Tensor) -> Tensor:
        """How a number compares with the row's `main` one, embedded. A flag depends on that."""
        orders = ((ids - main).sign() + 2) * (ids.minimum(main) >= self.first_number)
        return lookup(self.orders, orders.add(lookup(self.slots, places), alpha=_ORDERS))
