"""What each column has held with each item so far in a stay."""

from typing import NamedTuple

import torch
from torch import Tensor

from rawmed.codecs.direct.values import NULL
from rawmed.compute import zeros
from rawmed.models.direct.forms import Forms
from rawmed.models.direct.layers import lookup

KNOWN = 8  # features of a cell's past
BYTES_A_SERIES = 32


class Past(NamedTuple):
    """A column's earlier cells with the same item."""

    cells: Tensor  # [..., 3]: the last filled one's value id and form; 1 if the latest was null, and 2 if it was filled
    sums: Tensor  # [..., 3]: of the numbers' normal scores, their squares, and ones

    @classmethod
    def empty(cls, *size: int, device: torch.device) -> "Past":
        return cls(torch.zeros(*size, 3, dtype=torch.int32, device=device), torch.zeros(*size, 3, device=device))

    def known(self, forms: Forms) -> Tensor:
        """[..., KNOWN], led by the mean score and whether the last value was a number."""
        (_, form, nulls), (total, squares, count) = self.cells.unbind(-1), self.sums.unbind(-1)
        filled = count.clamp(min=1)
        mean = total / filled
        spread = (squares / filled - mean.square() + 1e-3).sqrt()
        numbers = mean, (form >= forms.first_numeric).float(), lookup(forms.scores, form), 2 * spread, count.log1p()
        return torch.stack([*numbers, *((nulls == state).float() for state in range(3))], -1)


def pasts_along(opens: Tensor, ids: Tensor, forms: Tensor, all_forms: Forms) -> Past:
    """The past of each cell of series that lie end to end. `opens` marks the first cell of each."""
    places, filled = torch.arange(len(ids)), ids != NULL
    first, last = (places * opens).cummax(0).values, places.where(filled, -1).cummax(0).values.roll(1)
    had = (last >= first) & ~opens
    cells = [lookup(own, last.clamp(min=0)) * had for own in (ids, forms)] + [(1 + filled.roll(1)) * ~opens]
    terms = _terms(forms, all_forms).T.double()
    before = terms.cumsum(1) - terms
    return Past(torch.stack(cells, 1).int(), (before - before[:, first]).T.float())


def _terms(forms: Tensor, all_forms: Forms) -> Tensor:
    scores = lookup(all_forms.scores, forms)
    return torch.stack([scores, scores.square(), (forms >= all_forms.first_numeric).float()], -1)


class CellMemory:
    """For each stay in a batch, the past of every series."""

    def __init__(self, series: Tensor, forms: Forms, stays: int) -> None:
        self._series, self._forms, self._count = series, forms, int(series.max()) + 1 if series.numel() else 0
        # A series counts only if it was noted in its row's present life, so a new stay need not wipe the row.
        self._lives = torch.ones(stays, dtype=torch.int32, device=series.device)
        self._stored = zeros((stays * self._count, 8), torch.int32, series.device)  # cells, sums, life

    def clear(self, stays: Tensor, kept: Tensor) -> None:
        """Forget the past of those `stays` that are not to be `kept`."""
        self._lives.index_add_(0, stays, (~kept).int())

    def recall(self, stays: Tensor, items: Tensor) -> Past:
        stored = lookup(self._stored, self._places(stays, items))
        stored *= stored[..., 6:7] == lookup(self._lives, stays)[:, None, None]
        return Past(stored[..., :3], stored.view(torch.float32)[..., 3:6])

    def note(self, stays: Tensor, items: Tensor, ids: Tensor, forms: Tensor) -> None:
        (cells, sums), filled = self.recall(stays, items), (ids != NULL)[..., None]
        latest, sums = torch.stack([ids, forms], -1).int(), sums + _terms(forms, self._forms)
        lives = lookup(self._lives, stays)[:, None, None].expand(*ids.shape, 2)
        noted = torch.cat([latest.where(filled, cells[..., :2]), 1 + filled.int(), sums.view(torch.int32), lives], -1)
        self._stored.index_copy_(0, self._places(stays, items).flatten(), noted.flatten(0, 1))

    def _places(self, stays: Tensor, items: Tensor) -> Tensor:
        return lookup(self._series, items).add(stays[:, None], alpha=self._count)
