"""What a codec hands to the model, and what it hands back from sampled tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

EVENT = "__event"


@dataclass(frozen=True)
class EncodedEvents:
    """One entry for each event of a split."""

    stays: NDArray[np.int64]
    minutes: NDArray[np.float64]  # NaN where the table has no time
    items: NDArray[np.int32]  # a rank by table and item, which orders events of the same time
    codes: NDArray[np.integer]

    def save(self, path: Path) -> None:
        path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in vars(self).items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


class DecodedEvents(NamedTuple):
    """For each event table, its rows: the event's index among those decoded, its minute and its cells as text."""

    tables: list[pa.Table]
    verdicts: NDArray[np.int8]


class Codec(Protocol):
    """What sampling asks of a codec."""

    def verdicts(self, codes: NDArray[np.integer]) -> NDArray[np.int8]: ...

    def decode(self, codes: NDArray[np.integer], minutes: NDArray[np.float64]) -> DecodedEvents: ...

    def encode_given(self, table: int, rows: pa.Table) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """For rows that may hold anything: each one's rank by table and item, and its codes."""

    def forget(self) -> None: ...
