"""Stays that the user gives to generate from: a table of attributes, or stays with their first events."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import MINUTE, STAY, Layout, Role, Table
from rawmed.cohort.linking import linked_rows
from rawmed.cohort.numbers import is_number
from rawmed.cohort.parents import load_parents, refuse_repeats, with_parents_again
from rawmed.cohort.reading import Source
from rawmed.cohort.rules import Regularities
from rawmed.cohort.sql import Database, as_text, quoted, scalar, scratch_database, write_parquet
from rawmed.cohort.store import Cohort
from rawmed.cohort.table_loader import TableLoader
from rawmed.cohort.times import TimeZones, check_time, minutes_after_row
from rawmed.errors import RawmedError, did_you_mean
from rawmed.spec import Spec

GIVEN = "given"


class Given:
    """Rows with their cells as text. Stays are numbered from 0, in the order of their file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, table: Table) -> Path:
        return self.folder / f"{table.name}.parquet"

    def longest(self, layout: Layout) -> int:
        """The most rows that one given stay has in one table."""
        tables = [rows for rows in map(self.rows, layout.events) if rows is not None]
        return max((int(np.bincount(rows[STAY].to_numpy()).max(initial=0)) for rows in tables), default=0)

    def rows(self, table: Table) -> pa.Table | None:
        return pq.read_table(self.path(table)) if self.path(table).exists() else None


def read_given(spec: Spec, cohort: Cohort, source: Path, given: Given, scratch: Path) -> int:
    """`source` is a file of attributes, or a folder of tables in the real layout. Returns the number of stays."""
    if not source.exists():
        raise RawmedError(f"{source} does not exist. Correct --attributes or --continue-from.")
    layout, rules = cohort.layout, cohort.regularities[cohort.layout.stays.name]
    with scratch_database(scratch) as db:
        loader = TableLoader(db, source, spec.reading, cohort.get_output_schemas())
        key, names = layout.stay_id if loader.directory else None, [column.name for column in layout.stays.columns]
        stays = loader.load_table(layout.stays.name, key, spec.stays.missing, names)
        stays = with_parents_again(db, stays, layout, load_parents(loader, layout, spec.stays.missing))
        stays = TimeZones(spec.reading.time_zone).aligned(stays, [])
        _check_attributes(stays, layout.stays, required=loader.directory is None)
        db.execute(f"""
            CREATE TABLE stays AS
            SELECT *, row_number() OVER (ORDER BY {ROW}) - 1 AS {STAY}, NULL::VARCHAR AS __reason
            FROM {stays.view} src WHERE NOT ({stays.blank_row})""")
        count = int(scalar(db, "SELECT count(*) FROM stays"))
        if not count:
            raise RawmedError(f"{stays.header.path} has no rows. Give it one for each stay to generate.")
        cells = _cells(db, stays, layout.stays) + _times_behind(stays, layout.stays, rules)
        write_parquet(db, f"SELECT {STAY} {cells} FROM stays ORDER BY {STAY}", given.path(layout.stays))
        for table in [table for table in layout.events if loader.has_table(table.name)]:
            _read_events(db, spec, layout, table, loader.load_table(table.name, table.link), stays, given)
    return count


def _check_attributes(stays: Source, table: Table, required: bool) -> None:
    names = [column.name for column in table.columns]
    attributes = [column.name for column in table.columns if column.role in (Role.GENERATED, Role.DERIVED)]
    for name in stays.types:
        if name.casefold() not in map(str.casefold, names):
            hint = did_you_mean(name, names)
            raise RawmedError(f"{stays.header.path}: {table.name} has no column '{name}'.{hint} Rename or remove it.")
    if required and not any(map(stays.header.has, attributes)):
        raise RawmedError(
            f"{stays.header.path} has no stay attribute. stays.attributes lists: {', '.join(attributes) or 'none'}."
        )


def _read_events(
    db: Database, spec: Spec, layout: Layout, table: Table, rows: Source, stays: Source, given: Given
) -> None:
    assert table.link and table.link_to
    path = rows.header.path
    rows = TimeZones(spec.reading.time_zone).aligned(rows, [])
    for column in filter(None, [table.time, *table.generated]):
        rows.header.column(column.name, "its name")
    if table.time:
        check_time(rows, rows.header.column(table.time.name, ""), bool(table.time_unit), "its form", db)
    refuse_repeats(db, stays, stays.header.column(layout.stay_id, ""), "its name")
    needed = [table.link_to, *([layout.stays.time.name] if layout.stays.time else [])]
    types = {name: stays.types[stays.header.column(name, "its name")] for name in needed}
    columns = [layout.stays.column(name).model_copy(update={"sql_type": kind}) for name, kind in types.items()]
    own = table.model_copy(update={"link": rows.header.column(table.link, "")})
    linked = linked_rows(rows, own, layout.stays.model_copy(update={"columns": columns}), layout.window)
    faults = f"SELECT __reason, count(*) FROM ({linked}) WHERE __reason != 'empty row' GROUP BY 1 ORDER BY 1"
    if found := db.execute(faults).fetchall():
        account = "; ".join(f"{count:,} {reason}" for reason, count in found)
        raise RawmedError(f"{path} has rows that cannot be continued ({account}). Remove or correct them.")
    query = f"SELECT {STAY}, {MINUTE} {_cells(db, rows, table)} FROM ({linked}) WHERE __reason IS NULL ORDER BY ALL"
    write_parquet(db, query, given.path(table))


def _times_behind(stays: Source, table: Table, rules: Regularities) -> str:
    """A length of stay that is given stands for the end that it derives from."""
    return "".join(
        f", round(TRY_CAST({quoted(rule.column)} AS DOUBLE) / {rule.constant}, 2)::VARCHAR AS {quoted(rule.factors[0])}"
        for rule in rules.formulas
        if table.column(rule.column).role == Role.DERIVED
        and stays.header.has(rule.column)
        and not stays.header.has(rule.factors[0])
    )


def _cells(db: Database, source: Source, table: Table) -> str:
    """SQL for the learnt columns that are given, as text, each led by a comma."""
    cells = ""
    for column in (column for column in table.generated if source.header.has(column.name)):
        name = source.header.column(column.name, "its name")
        if column.relative:
            source.header.column(table.time.name if table.time else "", "its name")
            cells += f", {as_text(minutes_after_row(table, column), 'DOUBLE')} AS {quoted(column.name)}"
            continue
        cell = as_text(quoted(name), source.types[name])
        # Casting 1.5 to a whole number would round it, so the cast must also give back the same number.
        fits = f"coalesce(TRY_CAST({cell} AS {column.sql_type}) = TRY_CAST({cell} AS DOUBLE), {cell} IS NULL)"
        checked = is_number(column.sql_type) and column.sql_type != "FLOAT"
        if checked and scalar(db, f"SELECT bool_or(NOT {fits}) FROM {source.view}"):
            place = f"{source.header.path}, column '{name}'"
            raise RawmedError(f"{place}: not every cell fits the real column's type, {column.sql_type}. Correct it.")
        cells += f", {cell} AS {quoted(column.name)}"
    return cells
