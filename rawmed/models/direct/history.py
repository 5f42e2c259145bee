"""What a stay's earlier events say about each item. The heads read it directly, and not only through attention."""

from typing import NamedTuple

import torch
from torch import Tensor

from rawmed.compute import zeros
from rawmed.models.direct.layers import lookup
from rawmed.models.subset import FIXED

PHASES = 60  # ticks in the low digit of a gap: an hour, where a tick is a minute


class History(NamedTuple):
    """A stay has few of all items, so there is an entry for each that it has had before each event."""

    events: Tensor
    items: Tensor
    latest: Tensor  # [entries, 3]: how often the item occurred, when it last did, and its main value as a normal score
    phases: Tensor  # [events, PHASES]: earlier events at each minute of the hour


class Occurrences:
    """Whole stays, one after another, from which the history before any event can be read."""

    def __init__(self, index: Tensor, items: Tensor, ticks: Tensor, scores: Tensor) -> None:
        """`index` numbers the events in each stay."""
        stays, places = (index == 0).cumsum(0), torch.arange(len(index))
        series, order = (stays * (int(items.max()) + 1) + items).sort(stable=True)
        opens = series.diff(prepend=series[:1] - 1) != 0
        counts, self._next = torch.empty_like(places), torch.empty_like(places)
        counts[order] = places - (places * opens).cummax(0).values + 1
        self._next[order] = order.roll(-1).where(~opens.roll(-1), len(index))
        self._index, self._items, self._latest = index, items, torch.stack([counts, ticks, scores], 1)

    def before(self, starts: Tensor, lengths: Tensor) -> History:
        """For each event of these runs of events. It reaches back to the start of the stay."""
        skipped = lookup(self._index, starts)
        runs, steps = spread(skipped + lengths - 1)
        first, shift = lookup(starts, runs), lookup(lengths.cumsum(0) - lengths - starts, runs)
        sources = first - lookup(skipped, runs) + steps
        # An event is its item's latest from the next event up to the item's next one.
        since, last = (sources + 1).maximum(first), first + lookup(lengths, runs) - 1
        entries, ages = spread((lookup(self._next, sources).minimum(last) - since + 1).clamp(min=0))
        phases = lookup(self._latest, sources)[:, 1].long() % PHASES
        changes = torch.zeros(PHASES, int(lengths.sum()) + 1)
        for events, change in ((since, 1.0), (last + 1, -1.0)):
            changes.index_put_((phases, events + shift), torch.tensor(change), accumulate=True)
        sources = lookup(sources, entries)
        latest = lookup(self._items, sources), lookup(self._latest, sources)
        return History(lookup(since + shift, entries) + ages, *latest, changes.cumsum(1)[:, :-1].T.contiguous())


def spread(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each index as often as its count, and beside it 0, 1, 2, ..."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners)) - lookup(counts.cumsum(0) - counts, owners)


class RunningHistory:
    """The same for a batch of stays that grow by an event at a time."""

    def __init__(self, stays: int, items: int, device: torch.device) -> None:
        self._seen = torch.zeros(stays, items, dtype=torch.bool, device=device)
        self._latest, self._phases = (
            zeros((stays * items, 3), torch.float32, device),
            torch.zeros(stays, PHASES, device=device),
        )

    def after(self, stays: Tensor, items: Tensor, ticks: Tensor, scores: Tensor, happened: Tensor) -> History:
        """A stay in which no event has `happened` begins afresh."""
        width, marks = self._seen.shape[1], happened[:, None]
        seen, phases = lookup(self._seen, stays) & marks, lookup(self._phases, stays) * marks
        own = items.add(stays, alpha=width)
        counts = lookup(self._latest, own)[:, 0] * seen.gather(1, items[:, None])[:, 0] + 1
        self._latest.index_put_((own,), torch.stack([counts, ticks, scores], 1))
        self._seen.index_copy_(0, stays, seen.scatter_(1, items[:, None], marks))
        self._phases.index_copy_(0, stays, phases.scatter_add_(1, ticks[:, None] % PHASES, marks.float()))
        if FIXED.get():
            entries = torch.arange(seen.numel(), device=seen.device)
        else:
            entries = torch.from_numpy(seen.cpu().numpy().ravel().nonzero()[0]).to(seen.device)  # faster than torch's
        events = entries // width
        items = entries.sub(events, alpha=width)
        latest = lookup(self._latest, items.add(lookup(stays, events), alpha=width))
        return History(events, items, latest * seen.view(-1, 1) if FIXED.get() else latest, phases)
