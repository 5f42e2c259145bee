"""A few synthetic stays to read. None resembles a real stay, and no cell is one that the privacy rules withhold."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from rawmed.cohort.layout import MINUTE, STAY, Column, Table
from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.copying import side_neighbours
from rawmed.evaluation.sample import Code

_STAYS, _CANDIDATES, _EVENTS, _UNLIKE = 3, 200, 40, 0.3
WITHHELD = "(withheld)"


class Line(NamedTuple):
    minute: float | None
    table: str
    item: str
    cells: str


def timelines(comparison: Comparison) -> list[list[Line]]:
    sample = comparison.sample("synthetic").first(_CANDIDATES)
    likeness = [
        side_neighbours(comparison.sides[side]).nearest(sample.facts).of_all(len(sample))
        for side in ("real", "held_out")
    ]
    lengths = np.bincount(sample.column(STAY), minlength=len(sample))
    unlike = np.flatnonzero((np.maximum(*likeness) < _UNLIKE) & (lengths > 0))
    shown = []
    for stay in sorted(unlike, key=lambda stay: lengths[stay] > _EVENTS)[:_STAYS]:
        lines = [
            _line(comparison, table, row)
            for table, rows in zip(sample.tables, sample.events, strict=True)
            for row in rows.filter(pc.field(STAY) == stay).to_pylist()
        ]
        shown.append(sorted(lines, key=lambda line: line.minute or 0)[:_EVENTS])
    return shown


def _line(comparison: Comparison, table: Table, row: dict[str, Any]) -> Line:
    item = row[table.item] if table.item else None
    if item is not None and not comparison.showable(Code(table.name, item)):
        return Line(row[MINUTE], table.name, WITHHELD, "")
    cells = [
        f"{c.name} {_cell(comparison, table, c, item, row[c.name])}" for c in table.dependent if row[c.name] is not None
    ]
    return Line(row[MINUTE], table.name, comparison.labels[table.name].get(item or "", item or ""), ", ".join(cells))


def _cell(comparison: Comparison, table: Table, column: Column, item: str | None, value: Any) -> str:
    if not column.scored_as_number:
        return value if comparison.showable(Code(table.name, item, column.name, value)) else WITHHELD
    values = comparison.statistics("protected")["values", table.name, column.name]
    seen = values if column.per_stay else values.filter(pc.equal(values["item"].fill_null(""), item or ""))
    span = pc.min_max(seen["a"]).as_py()
    return f"{value:.4g}" if len(seen) and span["min"] <= value <= span["max"] else WITHHELD
