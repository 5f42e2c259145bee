"""The distributions of the stays' attributes."""

import numpy as np
import pyarrow as pa

from rawmed.cohort.layout import Table
from rawmed.evaluation.distances import distances, worst_where_empty
from rawmed.evaluation.figures import GROUPS, Figure, group_weights, mean_of


def attribute_distance(real: pa.Table, other: pa.Table, table: Table, seed: int) -> Figure:
    """CDE over the attributes. Each side has a row for each stay."""

    def sums(rows: pa.Table, name: str) -> pa.Table:
        return pa.table({"group": np.arange(len(rows)) % GROUPS, "a": rows[name], "n": np.ones(len(rows))}).drop_null()

    found = []
    for column in table.generated:
        sides, numeric = (sums(real, column.name), sums(other, column.name)), column.scored_as_number
        found.append(worst_where_empty(distances(*sides, numeric, group_weights(seed))[0], numeric))
    return Figure.of(mean_of(found))
