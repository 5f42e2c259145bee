"""Working on only some rows of a batch.

A CUDA graph needs shapes that do not depend on the data. Under `fixed_shapes` every row is therefore worked on, and
the results of the unwanted ones are dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

FIXED = ContextVar("fixed shapes", default=False)


@contextmanager
def fixed_shapes() -> Iterator[None]:
    token = FIXED.set(True)
    try:
        yield
    finally:
        FIXED.reset(token)


class Subset:
    def __init__(self, wanted: Tensor) -> None:
        self._wanted, self._fixed = wanted, FIXED.get()
        self._index = None if self._fixed else wanted.nonzero()[:, 0]
        if self._index is not None and 0 < len(self._index) == len(wanted):
            self._index = None

    def __bool__(self) -> bool:
        return self._index is None or len(self._index) > 0

    def __call__(self, rows: Tensor) -> Tensor:
        return rows if self._index is None else rows.index_select(0, self._index)

    def put(self, rows: Tensor, values: Tensor) -> Tensor:
        """All `rows`, with `values` in place of the wanted ones."""
        if self._fixed:
            return values.where(self._wanted.view(-1, *[1] * (values.ndim - 1)), rows)
        return values if self._index is None else rows.index_copy(0, self._index, values)
