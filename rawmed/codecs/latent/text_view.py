"""The cohort as the latent codec reads it: items by their labels, and for one ablation the time as a cell."""

from collections import Counter
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from rawmed.codecs.clock import Clock
from rawmed.cohort.layout import MINUTE, Column, Role, Table
from rawmed.cohort.store import Cohort
from rawmed.spec.settings import Time

_TIME_CELL = "__time"


class TextView(BaseModel):
    tables: list[Table]
    labels: dict[str, dict[str, str]]  # table -> item -> label
    time_in_text: Clock | None

    @classmethod
    def of(cls, cohort: Cohort, time: Time) -> Self:
        layout = cohort.layout
        tables = [table.model_copy(deep=True) for table in layout.events]
        clock = None if time.separation else Clock.of(Time(resolution_minutes=time.resolution_minutes), layout.window)
        for table in tables if clock else []:
            cell = Column(name=_TIME_CELL, sql_type="BIGINT", role=Role.GENERATED, kind="number", scored_as_number=True)
            table.columns.append(cell)
        labels = {table.name: _distinct_labels(cohort, table) for table in layout.events if table.dictionary}
        return cls(tables=tables, labels=labels, time_in_text=clock)

    def of_rows(self, table: Table, rows: pa.Table) -> pa.Table:
        if self.time_in_text:
            ticks = self.time_in_text.ticks(rows[MINUTE].to_numpy())
            rows = rows.append_column(_TIME_CELL, pa.array(ticks).cast(pa.string()))
        return _renamed_items(table, rows, self.labels.get(table.name, {}))

    def to_rows(self, table: Table, rows: pa.Table) -> pa.Table:
        if self.time_in_text:
            minutes = self.time_in_text.minutes(rows[_TIME_CELL].cast(pa.int64()).to_numpy())
            rows = rows.drop_columns([_TIME_CELL, MINUTE]).append_column(MINUTE, pa.array(minutes))
        return _renamed_items(table, rows, {label: item for item, label in self.labels.get(table.name, {}).items()})


def _distinct_labels(cohort: Cohort, table: Table) -> dict[str, str]:
    """Items that share a label, such as blood and urine glucose, stay apart."""
    items = cohort.events("train", table)[table.item].unique().drop_null().to_pylist()
    known = cohort.labels(table)
    labels = {item: known.get(item, item) for item in items}
    uses = Counter(labels.values())
    return {item: label if uses[label] == 1 else f"{label} [{item}]" for item, label in labels.items()}


def _renamed_items(table: Table, rows: pa.Table, names: dict[str, str]) -> pa.Table:
    if not names:
        return rows
    renamed = pa.array(names.values()).take(pc.index_in(rows[table.item], pa.array(names.keys())))
    return rows.set_column(rows.schema.get_field_index(table.item), table.item, renamed)
