"""Time as tokens (paper 3.3), and the masks that keep it moving forward inside the window."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.cohort.grid import to_ticks
from rawmed.errors import RawmedError

if TYPE_CHECKING:
    from rawmed.spec.settings import Time

_MAX_UNTOKENISED_TICKS = 10_000


@dataclass(frozen=True, kw_only=True)
class Clock:
    """A time is a tick, written as `digits` digits in `base`. The digit `base` in the first place ends the stay."""

    resolution: float
    last_tick: int
    origin: int = 0  # the tick at which a stay starts
    base: int
    digits: int

    @classmethod
    def of(cls, settings: "Time", window: tuple[float, float]) -> Self:
        if not settings.separation:
            # One tick for the whole window leaves a token that only says whether the stay goes on.
            return cls(resolution=2 * window[1] + 2, last_tick=0, base=1, digits=1)
        origin, last = (math.floor(abs(minute) / settings.resolution_minutes) for minute in window)
        last += origin
        if not settings.tokenization and last > _MAX_UNTOKENISED_TICKS:
            raise RawmedError("The window has too many ticks for one time token. Raise time.resolution_minutes.")
        base, digits = (10, len(str(last))) if settings.tokenization else (last + 1, 1)
        return cls(resolution=settings.resolution_minutes, last_tick=last, origin=origin, base=base, digits=digits)

    @property
    def end(self) -> int:
        return self.base

    def ticks(self, minutes: NDArray[np.float64]) -> NDArray[np.int64]:
        """An event with no time comes first."""
        ticks = to_ticks(np.nan_to_num(minutes), self.resolution) + self.origin
        return ticks.clip(0, self.last_tick) * np.isfinite(minutes)

    def minutes(self, ticks: NDArray[np.integer]) -> NDArray[np.float64]:
        return (ticks - self.origin) * np.float64(self.resolution)

    def write(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        return ticks[:, None] // self.base ** np.arange(self.digits)[::-1] % self.base

    def read(self, blocks: Tensor, places: int | None = None) -> Tensor:
        """The number that the first `places` digits of each block spell."""
        number = torch.zeros_like(blocks[..., 0])
        for place in range(self.digits if places is None else places):
            number = number * self.base + blocks[..., place]
        return number

    def advances(self, previous: Tensor, current: Tensor, place: int) -> tuple[Tensor, Tensor]:
        """For each candidate digit: how far it moves the clock, in units of its place, and whether it is legal."""
        spelt = self.read(current, place)[..., None] * self.base + torch.arange(self.base, device=current.device)
        advance = spelt - self.read(previous, place + 1)[..., None]
        return advance, (advance >= 0) & (spelt <= self.last_tick // self.base ** (self.digits - 1 - place))
