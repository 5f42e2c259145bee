"""Finding the distinct rows of a table, so that work is done once for each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def factorise(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.int64], list]:
    """Each cell's index into the distinct values, among which null is one."""
    values = pc.unique(column)
    return pc.index_in(column, value_set=values).to_numpy(zero_copy_only=False).astype(np.int64), values.to_pylist()


def distinct_rows(table: pa.Table, columns: list[str]) -> tuple[pa.Table, NDArray[np.int64]]:
    """The distinct rows over `columns`, in order of first appearance, and each row's index into them."""
    index = np.zeros(table.num_rows, np.int64)
    for name in columns:
        cells, values = factorise(table[name])
        index = pc.dictionary_encode(pa.array(index * len(values) + cells)).indices.to_numpy().astype(np.int64)
    first = np.zeros(index.max(initial=-1) + 1, np.int64)
    first[index[::-1]] = np.arange(table.num_rows)[::-1]
    return table.take(first), index


def places_in_runs(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """For each of the sorted `keys`, how many equal ones come before it."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)
