"""Prediction tasks: the first half of the window is the input, and the second half gives the label."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmed.codecs.distinct import factorise
from rawmed.cohort.layout import MINUTE, NUMBER_MARKER, STAY, TEXT_MARKER, Layout
from rawmed.cohort.numbers import figure_in
from rawmed.errors import RawmedError, did_you_mean
from rawmed.evaluation.sample import Code, Sample
from rawmed.evaluation.sides import VALUE
from rawmed.spec.tables import table_name
from rawmed.spec.tasks import Task

MISSING = -1
_DERIVED_PER_KIND = 4
Labels = dict[str, dict[str, str]]  # table -> item -> its dictionary label


def check_tasks(tasks: dict[str, Task], layout: Layout) -> None:
    for name, task in tasks.items():
        table = layout.table(table_name(task.table))
        numeric = [column.name for column in table.generated if column.scored_as_number or table is layout.stays]
        if (task.column or table is layout.stays) and (task.column or "").casefold() not in map(str.casefold, numeric):
            raise RawmedError(
                f"tasks.{name}.column: {table.name} has no learnt numeric column or attribute '{task.column}'."
                f"{did_you_mean(task.column or '', numeric)} Correct it, or list it under `numeric` or `attributes`."
            )


def task_labels(task: Task, sample: Sample, layout: Layout, labels: Labels) -> NDArray[np.int64]:
    """Each stay's class, or MISSING."""
    if table_name(task.table) == layout.stays.name:
        return _attribute_labels(task, sample)
    index = [table.name for table in sample.tables].index(table_name(task.table))
    table, rows, middle = sample.tables[index], sample.events[index], layout.usual_minutes / 2
    stays, late = rows[STAY].to_numpy(), rows[MINUTE].to_numpy() > middle
    if table.item and (task.items or task.contains):
        codes, items = factorise(rows[table.item])
        known = labels.get(table.name, {})
        late &= np.array([item is not None and task.matches(item, known.get(item, item)) for item in items], bool)[
            codes
        ]
    classes = np.full(len(sample), MISSING)
    if task.edges:
        column = next((c.name for c in table.generated if c.name.casefold() == (task.column or "").casefold()), VALUE)
        values = rows[column].to_numpy()
        late &= np.isfinite(values)
        found = np.searchsorted(task.edges, values[late], side="left" if task.closed == "right" else "right")
        if task.take == "max":
            np.maximum.at(classes, stays[late], found)
        else:
            classes[stays[late]] = found
    else:
        # As in the paper, a stay with no row in the table has no label: its unit may not record that table.
        classes[stays] = 0
        classes[stays[late]] = 1
    inputs = np.bincount(sample.until(middle).column(STAY), minlength=len(sample))
    return np.where(inputs >= layout.min_events, classes, MISSING)


def _attribute_labels(task: Task, sample: Sample) -> NDArray[np.int64]:
    name = next(name for name in sample.attributes.column_names if name.casefold() == (task.column or "").casefold())
    index, cells = factorise(sample.attributes[name].cast(pa.string()))

    def label(cell: str) -> int:
        if not task.edges:
            return int(task.matches(cell, cell))
        side: Literal["left", "right"] = "left" if task.closed == "right" else "right"
        return MISSING if np.isnan(figure_in(cell)) else int(np.searchsorted(task.edges, figure_in(cell), side))

    return np.array(
        [MISSING if cell in (None, TEXT_MARKER, NUMBER_MARKER) else label(cell) for cell in cells], np.int64
    )[index]


def derived_tasks(real: Sample, layout: Layout, labels: Labels, showable: Callable[[Code], bool]) -> dict[str, Task]:
    """For a spec with none: the tercile of the commonest measurements, and whether other common items occur."""
    late = real.readings.where(real.readings.minutes > layout.usual_minutes / 2)
    graded: dict[str, Task] = {}
    occurring: dict[str, Task] = {}
    for code in [code for code in late.commonest() if showable(code) and not code.category][:100]:
        readings = late.of_codes([code])
        values = readings.values[np.isfinite(readings.values)]
        name = f"{code.table}: {labels.get(code.table, {}).get(code.item or '', code.item or code.column)}"
        items = [code.item] if code.item else []
        if len(np.unique(values)) >= 10 and len(graded) < _DERIVED_PER_KIND:
            edges = np.unique(np.quantile(values, [1 / 3, 2 / 3], method="lower")).tolist()
            graded[f"{name} (tercile)"] = Task(table=code.table, items=items, column=code.column, edges=edges)
        elif items and len(np.unique(readings.stays)) < 0.8 * len(real) and len(occurring) < _DERIVED_PER_KIND:
            occurring[f"{name} (occurs)"] = Task(table=code.table, items=items)
    return graded | occurring
