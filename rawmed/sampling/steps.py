"""What the decode loop asks of a model."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rawmed.compute import Compute


class Request(NamedTuple):
    """For each row that needs an event."""

    rows: Tensor
    number: Tensor  # of the event in its stay, which also fixes its place in the cache
    previous: Tensor
    forced: Tensor  # tokens that the block must have, such as the time of a refused one; -1 where free
    streams: Tensor
    draws: Tensor  # events drawn from the stream so far
    features: Tensor  # of the stay's attributes


class Steps(Protocol):
    """A model with its cache. An event is a block of whole numbers: its time, and its codes."""

    compute: Compute
    rows: int
    block: int

    def draw(self, request: Request) -> Tensor: ...

    def ends(self, blocks: NDArray[np.integer]) -> NDArray[np.bool_]: ...

    def minutes(self, blocks: NDArray[np.integer]) -> NDArray[np.float64]: ...

    def codes(self, blocks: NDArray[np.integer]) -> NDArray[np.integer]: ...

    def blocks(self, minutes: NDArray[np.float64], codes: NDArray[np.integer]) -> NDArray[np.int64]: ...
