"""The sets of stays that are compared, each rewritten in one form and cut into Parquet parts by stay."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rawmed.cohort.headers import ROW, Header
from rawmed.cohort.layout import MINUTE, STAY, Column, Layout, Role, Table
from rawmed.cohort.linking import linked_rows
from rawmed.cohort.numbers import is_number
from rawmed.cohort.parents import key_text, load_parents, refuse_repeats, with_parents_again
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import (
    Database,
    as_text,
    column_types,
    literal,
    number_in,
    quoted,
    scalar,
    scan_parquet,
)
from rawmed.cohort.store import Cohort
from rawmed.cohort.table_loader import TableLoader
from rawmed.cohort.times import as_learnt, check_time

VALUE = "__value"  # the table's main value, as a number
_ROWS_PER_PART = 500_000


@dataclass
class Side:
    """Stays are numbered from 0. A part holds all events of its stays, with cells as numbers or as text."""

    folder: Path
    tables: list[Table]
    persons: NDArray[np.int64]  # of each stay
    parts: int
    attributes: pa.Table  # a row for each stay
    sources: dict[str, Source] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)  # from the real layout
    unaligned: dict[str, Source] = field(default_factory=dict)  # the columns that the real tables lack
    unlinked_row_count: int = 0  # event rows that belong to no stay

    @property
    def stays(self) -> int:
        return len(self.persons)

    def files_only(self) -> "Side":
        """All that a task needs to read a part."""
        return Side(self.folder, self.tables, self.persons, self.parts, pa.table({}))

    def files(self, table: Table, part: int | None = None) -> list[Path]:
        return sorted((self.folder / str(self.tables.index(table))).glob(f"__part={'*' if part is None else part}/*"))

    def read(self, table: Table, part: int, encoded: bool = False) -> pa.Table:
        """Text is dictionary-`encoded` on request, which makes grouping quicker."""
        fields = [(STAY, pa.int64()), (MINUTE, pa.float64()), (VALUE, pa.float64())]
        text = pa.dictionary(pa.int32(), pa.string()) if encoded else pa.string()
        fields += [(column.name, pa.float64() if column.scored_as_number else text) for column in table.generated]
        texts = [name for name, kind in fields if pa.types.is_dictionary(kind)]
        pieces = [
            pq.ParquetFile(file, read_dictionary=texts).read(use_threads=False) for file in self.files(table, part)
        ]
        return pa.concat_tables(pieces).unify_dictionaries() if pieces else pa.schema(fields).empty_table()

    def scan(self, table: Table) -> str | None:
        """SQL for all of a table's rows, if it has any."""
        files = self.files(table)
        return scan_parquet(*files) if files else None


def real_side(db: Database, layout: Layout, folders: list[Path], target: Path, parts: int | None = None) -> Side:
    files, parents = {}, [parent.name for parent in layout.parents]
    for name in layout.files:
        paths = [folder / f"{name}.parquet" for folder in folders]
        query = f"SELECT {'DISTINCT' * (name in parents)} 0 AS {ROW}, * FROM {scan_parquet(*paths)}"
        files[name] = Source.of(db, Header(paths[0], []), query)
    files[layout.stays.name] = with_parents_again(db, files[layout.stays.name], layout, files)
    sources = {t.name: _aligned(db, t, files[t.name].header, files[t.name].view, target) for t in layout.tables}
    return _linked_side(db, layout, sources, target, parts, [])


def synthetic_side(loader: TableLoader, layout: Layout, target: Path, parts: int | None = None) -> Side:
    """Any generator's tables. What they lack counts as empty, and is named."""
    db, sources, differences, unaligned = loader.db, {}, [], {}
    for table in layout.tables:
        if table is not layout.stays and not loader.has_table(table.name):
            differences.append(f"The table {table.name} is missing.")
            sources[table.name] = _aligned(db, table, Header(loader.path, []), "(SELECT 1 WHERE false)", target)
            continue
        loaded = loader.load_table(table.name, table.link or layout.stay_id)
        files = {table.name: loaded} | (load_parents(loader, layout) if table is layout.stays else {})
        for name, file in files.items():
            known = Header(loader.path, [column.file_name for column in layout.files[name][1]])
            unaligned[name] = replace(
                file, types={cell: kind for cell, kind in file.types.items() if not known.has(cell)}
            )
            differences += [f"{name}.{cell} is not in the real table." for cell in unaligned[name].types]
        loaded = with_parents_again(db, loaded, layout, files)
        header, rows = loaded.header, f"(FROM {loaded.view} src WHERE NOT ({loaded.blank_row}))"
        sources[table.name] = _aligned(db, table, header, rows, target)
        differences += _differences(db, table, loaded)
        if table.time and header.has(table.time.name):
            check_time(loaded, header.column(table.time.name, ""), bool(table.time_unit), "its form", db)
        if table is layout.stays:
            refuse_repeats(db, sources[table.name], layout.stay_id, "the file")
            for link in {events.link_to for events in layout.events if events.link_to}:
                header.column(link, "its name")
    return replace(_linked_side(db, layout, sources, target, parts, differences), unaligned=unaligned)


def protected_side(db: Database, cohort: Cohort, train: Side, target: Path) -> Side:
    """The training split after the privacy rules: the best that a generator which obeys them can do."""
    tables = cohort.layout.events
    scans = [scan_parquet(cohort.events_path("train", table)) for table in tables]
    protected = scan_parquet(cohort.events_path("train", cohort.layout.stays))
    numbered = f"SELECT {STAY}, row_number() OVER (ORDER BY {STAY}) - 1 AS __number FROM {protected}"
    side = Side(target, tables, train.persons, train.parts, _attributes(db, cohort.layout.stays, protected))
    for table, scan in zip(tables, scans, strict=True):
        rows = f"SELECT rows.* REPLACE (__number AS {STAY}) FROM {scan} rows JOIN ({numbered}) USING ({STAY})"
        _write_parts(db, side, table, rows, column_types(db, rows))
    return side


def _aligned(db: Database, table: Table, header: Header, rows: str, target: Path) -> Source:
    """A view with exactly the real table's columns, in its spelling, and with second times as minutes."""
    absent = {
        c.name: f"NULL::{'VARCHAR' if c.relative else c.sql_type}" for c in table.columns if not header.has(c.name)
    }
    cells = [f"{absent.get(c.name) or quoted(header.column(c.name, ''))} AS {quoted(c.name)}" for c in table.columns]
    view, selected = quoted(f"{target.name} {table.name}"), f"(SELECT {', '.join(cells)} FROM {rows})"
    db.execute(f"CREATE OR REPLACE VIEW {view} AS FROM {as_learnt(table, selected)}")
    return Source(header, view, column_types(db, f"FROM {view}"))


def _differences(db: Database, table: Table, loaded: Source) -> list[str]:
    header, found = loaded.header, []
    for column in table.columns:
        if not header.has(column.name):
            found.append(f"{table.name}.{column.name} is missing.")
        elif column.role == Role.GENERATED and is_number(column.sql_type) and not column.relative:
            name = header.column(column.name, "")
            filled = f"SELECT count({quoted(name)}) FROM {loaded.view}"
            if not is_number(loaded.types[name]) and scalar(db, filled):
                found.append(f"{table.name}.{column.name} holds text, where the real column holds numbers.")
    return found


def _linked_side(
    db: Database, layout: Layout, sources: dict[str, Source], target: Path, parts: int | None, differences: list[str]
) -> Side:
    source = sources[layout.stays.name]
    stay, person = (key_text(quoted(name), source.types[name]) for name in (layout.stay_id, layout.person))
    db.execute(f"""
        CREATE OR REPLACE TABLE stays AS
        SELECT *, row_number() OVER (ORDER BY {stay}) - 1 AS {STAY}, NULL::VARCHAR AS __reason,
               dense_rank() OVER (ORDER BY coalesce({person}, {stay})) - 1 AS __person
        FROM {source.view}""")
    persons = db.execute(f"SELECT __person FROM stays ORDER BY {STAY}").fetchnumpy()["__person"]
    counts = {table.name: scalar(db, f"SELECT count(*) FROM {sources[table.name].view}") for table in layout.events}
    parts = parts or 2 ** (sum(counts.values()) // _ROWS_PER_PART).bit_length()
    side = Side(
        target,
        layout.events,
        np.asarray(persons, np.int64),
        parts,
        _attributes(db, layout.stays, "stays"),
        sources,
        differences,
    )
    stays = layout.stays.model_copy(deep=True)
    for column in stays.columns:
        column.sql_type = source.types[column.name]
        if column.role == Role.TIME and not scalar(db, f"SELECT count({quoted(column.name)}) FROM stays"):
            db.execute(f"ALTER TABLE stays ALTER {quoted(column.name)} TYPE TIMESTAMP")
    for table in layout.events:
        # Rows outside the window stay in: leaving them out would flatter the generator that wrote them.
        rows = f"FROM ({linked_rows(sources[table.name], table, stays, layout.window)}) WHERE {STAY} IS NOT NULL"
        if lost := counts[table.name] - _write_parts(db, side, table, rows, sources[table.name].types):
            side.unlinked_row_count += max(lost, 0)
            differences.append(f"{lost:,} rows of {table.name} belong to no stay, and are not scored.")
    return side


def _attributes(db: Database, table: Table, rows: str) -> pa.Table:
    cells = _cells(table, column_types(db, f"FROM {rows}"))
    return db.sql(f"SELECT {', '.join([STAY, *cells])} FROM {rows} ORDER BY {STAY}").to_arrow_table()


def _cells(table: Table, types: dict[str, str]) -> list[str]:
    forms = ((number_of if column.scored_as_number else text_of, column) for column in table.generated)
    return [f"{form(column, types)} AS {quoted(column.name)}" for form, column in forms]


def _write_parts(db: Database, side: Side, table: Table, rows: str, types: dict[str, str]) -> int:
    main = number_of(table.main_value, types) if table.main_value else "NULL::DOUBLE"
    cells = [f"{STAY}::BIGINT AS {STAY}", f"{MINUTE}::DOUBLE AS {MINUTE}", f"{main} AS {VALUE}"]
    cells += _cells(table, types)
    side.folder.mkdir(parents=True, exist_ok=True)
    folder = literal(side.folder.absolute() / str(side.tables.index(table)))
    query = f"SELECT {', '.join(cells)}, {STAY} % {side.parts} AS __part FROM ({rows})"
    return int(scalar(db, f"COPY ({query}) TO {folder} (FORMAT parquet, PARTITION_BY __part, COMPRESSION lz4)"))


def text_of(column: Column, types: dict[str, str]) -> str:
    return as_text(quoted(column.name), types[column.name])


def number_of(column: Column, types: dict[str, str]) -> str:
    cell, sql_type = quoted(column.name), types[column.name]
    if sql_type == "FLOAT":  # by way of its text, or 0.1 would not equal the double 0.1
        cell = f"{cell}::VARCHAR"
    return (
        f"CASE WHEN isfinite({cell}::DOUBLE) THEN {cell}::DOUBLE END"
        if is_number(sql_type)
        else number_in(f"{cell}::VARCHAR")
    )
