"""The number of real persons behind each statistic of an event table."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.cohort.layout import STAY, Table
from rawmed.cohort.sql import Database, literal, quoted
from rawmed.evaluation.sample import Code
from rawmed.evaluation.sides import Side
from rawmed.evaluation.suppression import count_persons

_NULL, _MODE, _OTHER = range(3)  # the state of a cell


class PersonCounts:
    """Counts for one table. Each is exact below `min_persons`, and otherwise at least `min_persons`."""

    def __init__(self, db: Database, side: Side, table: Table, min_persons: int) -> None:
        self._column_indices = {column.name: index for index, column in enumerate(table.generated)}
        column_count = len(self._column_indices)
        rows = pa.table({"person": pa.array([], pa.int64()), "item": pa.array([], pa.string())})
        self._states = np.zeros((0, column_count), np.int8)
        if source := _join_persons(db, side, table):
            states = [f"{_select_state(db, source, name)} AS c{index}" for name, index in self._column_indices.items()]
            keys = ", ".join(["item", *(f"c{index}" for index in range(column_count))])
            cells = ", ".join(["__person AS person", f"{_select_item(table)} AS item", *states])
            rows = db.sql(f"""
                FROM (SELECT DISTINCT {cells} FROM {source})
                QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY person) <= {min_persons}
                ORDER BY person""").to_arrow_table()
            self._states = np.array([c.to_numpy() for c in rows.columns[2:]], np.int8).reshape(-1, len(rows)).T
        self._persons, self._items = rows["person"].to_numpy(), rows["item"]

    def count_rows(self, items: Collection[str] | None = None) -> int:
        """Persons with a row, of one of `items` if given."""
        return count_persons(self._persons[self._match_items(items)])

    def count_nulls(self, column: str) -> int:
        return count_persons(self._persons[self._states[:, self._column_indices[column]] == _NULL])

    def count_values(self) -> dict[str, int]:
        """By column, the persons with a value."""
        return self._count_by_column(self._match_items(None), _MODE)

    def count_support(self, items: Collection[str] | None = None, paired_column: str | None = None) -> dict[str, int]:
        """By column, the persons that its distribution rests on, in the rows of `items` that have a `paired_column`.

        These are the persons with a value other than the column's mode, or if there are none, those with a value.
        """
        mask = self._match_items(items)
        if paired_column is not None:
            mask = mask & (self._states[:, self._column_indices[paired_column]] != _NULL)
        value_counts, other_counts = (self._count_by_column(mask, state) for state in (_MODE, _OTHER))
        return {name: other_counts[name] or count for name, count in value_counts.items()}

    def _count_by_column(self, row_mask: NDArray[np.bool_], min_state: int) -> dict[str, int]:
        first_rows = np.unique(self._persons[row_mask], return_index=True)[1]
        counts = np.logical_or.reduceat(self._states[row_mask] >= min_state, first_rows).sum(0)
        return dict(zip(self._column_indices, counts.tolist(), strict=True))

    def _match_items(self, items: Collection[str] | None) -> NDArray[np.bool_]:
        if items is None:
            return np.ones(len(self._persons), bool)
        return np.asarray(pc.is_in(self._items, pa.array(items, pa.string())).to_numpy(), bool)


def find_common_codes(db: Database, side: Side, table: Table, min_persons: int) -> set[Code]:
    """The items, (item, numeric column) pairs and (item, category) pairs that `min_persons` persons have."""
    codes, source = set[Code](), _join_persons(db, side, table)
    for column in table.generated if source else ():
        cell = quoted(column.name)
        query = f"""
            SELECT {_select_item(table)}, {"NULL::VARCHAR" if column.scored_as_number else cell} FROM {source}
            WHERE {cell} IS NOT NULL GROUP BY 1, 2 HAVING count(DISTINCT __person) >= {min_persons}"""
        for item, category in db.execute(query).fetchall():
            codes |= {Code(table.name, item), Code(table.name, item, column.name, category)}
    return codes


def _select_state(db: Database, source: str, column: str) -> str:
    """SQL for the state of each cell of `column`."""
    cell = quoted(column)
    query = f"SELECT {cell} FROM {source} WHERE {cell} IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"
    variable = f"mode of {column}"
    db.execute(f"SET VARIABLE {quoted(variable)} = ({query})")
    is_mode = f"{cell} = getvariable({literal(variable)})"
    return f"(CASE WHEN {cell} IS NULL THEN {_NULL} WHEN {is_mode} THEN {_MODE} ELSE {_OTHER} END)::TINYINT"


def _select_item(table: Table) -> str:
    return f"{quoted(table.item) if table.item else 'NULL'}::VARCHAR"


def _join_persons(db: Database, side: Side, table: Table) -> str | None:
    """SQL for the rows of `table` with the column `__person`, valid until the next call; None if it has no rows."""
    db.register("stay_persons", pa.table({STAY: np.arange(side.stays), "__person": side.persons}))
    scan = side.scan(table)
    return scan and f"{scan} JOIN stay_persons USING ({STAY})"
