"""One id for every value of any cell: 0 is null, then come texts, then numbers in ascending order."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmed.codecs.distinct import factorise
from rawmed.cohort.layout import Column
from rawmed.tables.constraints import spells_number

NULL = 0


class Cells(NamedTuple):
    """A column, as each row's index into its distinct spellings and what those mean."""

    rows: NDArray[np.int64]
    spellings: list[str | None]
    numbers: NDArray[np.float64]  # NaN for a spelling that is not a number

    @classmethod
    def of(cls, column: Column, cells: pa.ChunkedArray) -> "Cells":
        index, spellings = factorise(cells)
        numbers = [float(text) if text is not None and spells_number(column, text) else np.nan for text in spellings]
        return cls(index, spellings, np.array(numbers, np.float64))

    @property
    def texts(self) -> list[str]:
        pairs = zip(self.spellings, self.numbers, strict=True)
        return [text for text, number in pairs if text is not None and np.isnan(number)]


@dataclass(frozen=True)
class Values:
    texts: list[str]
    numbers: NDArray[np.float64]

    def __len__(self) -> int:
        return self.first_number + len(self.numbers)

    @property
    def first_number(self) -> int:
        return 1 + len(self.texts)

    @cached_property
    def text_ids(self) -> dict[str | None, int]:
        return {text: place for place, text in enumerate(self.texts, 1)}

    def number_ids(self, numbers: NDArray[np.float64]) -> NDArray[np.int64]:
        """A number that training never had gets the id of the next one."""
        return self.first_number + np.searchsorted(self.numbers, numbers).clip(max=len(self.numbers) - 1)

    def ids(self, cells: Cells) -> NDArray[np.int64]:
        """A text that training never had counts as null."""
        texts = np.array([self.text_ids.get(text, NULL) for text in cells.spellings], np.int64)
        return np.where(np.isnan(cells.numbers), texts, self.number_ids(cells.numbers))[cells.rows]
