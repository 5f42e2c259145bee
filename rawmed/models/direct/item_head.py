"""Which table and item an event is of. Each candidate is scored by how often and how long ago it occurred."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rawmed.models.direct.course import PERIODS
from rawmed.models.direct.history import History
from rawmed.models.direct.layers import ILLEGAL, Mixer, log_shares, lookup, output

_COUNTS, _AGES = 5, 9
_SITUATIONS = _COUNTS * _AGES


class ItemHead(nn.Module):
    prior: Tensor
    by_period: Tensor
    most: Tensor
    ages: Tensor
    count_buckets: Tensor
    from_item: Tensor

    def __init__(self, width: int, items: int, horizon: int) -> None:
        super().__init__()
        self.mixer, self.scores, self.situations = Mixer(width), output(width, items), output(width, _SITUATIONS)
        self.by_situation = nn.Parameter(torch.zeros(_SITUATIONS, items))
        self.register_buffer("prior", torch.zeros(items))
        self.register_buffer("by_period", torch.zeros(PERIODS, items))
        self.register_buffer("most", torch.full((items,), 2.0**24))  # times in a stay
        # Age 0 is the present time; the other buckets double, up to the horizon.
        ages = (torch.arange(horizon + 1) / max(horizon, 1)).log2().ceil().clamp(min=2 - _AGES) + _AGES - 1
        self.register_buffer("ages", ages.long().index_fill(0, torch.tensor(0), 0), persistent=False)
        self.register_buffer("count_buckets", torch.tensor([0, 1, 2, 3, 3, 3, 4]) * _AGES, persistent=False)
        self.register_buffer("from_item", torch.arange(2 * items) >= items, persistent=False)  # its windows are masks

    def count(self, stays: Tensor, items: Tensor, periods: Tensor, tables: Tensor) -> None:
        """A table that training never has in a period is kept out of it, and an item that comes once stays so."""
        pairs, repeats = (stays * len(self.prior) + items).unique(return_counts=True)
        # Rounded up to a power of two, so that it is not one person's count.
        self.most.scatter_reduce_(0, pairs % len(self.prior), repeats.log2().ceil().exp2(), "amax", include_self=False)
        self.prior.copy_(log_shares(torch.bincount(items, minlength=len(self.prior)).float()))
        size = int(tables.max()) + 1
        counts = torch.bincount(periods * size + tables[items], minlength=PERIODS * size).view(PERIODS, size).float()
        lifts = (log_shares(counts) - log_shares(counts.sum(0))).where(counts > 0, 2 * ILLEGAL)
        self.by_period.copy_((lifts * counts.any(1, keepdim=True))[:, tables])

    def logits(
        self, states: Tensor, ticks: Tensor, history: History, first_legal: Tensor, periods: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Events of one time come in the order of their items, so after a tie those before `first_legal` are not."""
        items, (counts, last, _) = len(self.prior), history.latest.unbind(1)
        used_up = counts >= lookup(self.most, history.items)
        counts = lookup(self.count_buckets, counts.clamp(max=len(self.count_buckets) - 1).long())
        ages = (lookup(ticks, history.events) - last.long()).clamp(max=len(self.ages) - 1)
        situations = counts + lookup(self.ages, ages)
        mixed = self.mixer(states)
        shared = lookup(self.situations(mixed).float().flatten(), situations.add(history.events, alpha=_SITUATIONS))
        own = lookup(self.by_situation.flatten(), history.items.add(situations, alpha=items))
        logits = linear(mixed, self.scores.weight, self.scores.bias + self.prior).float()
        scores = ((shared + own) * (counts > 0)).add(used_up, alpha=ILLEGAL)  # a period's mask outweighs it
        logits.view(-1).scatter_add_(0, history.items.add(history.events, alpha=items), scores)
        if periods is not None:
            logits += lookup(self.by_period, periods)
        return logits, lookup(self.from_item.unfold(0, items, 1), items - first_legal)
