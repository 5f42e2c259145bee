"""Loading a table's files into the scratch database, typed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import duckdb

from rawmed.cohort import limits
from rawmed.cohort.headers import ROW, Header, damaged, encoding_of, is_gzip, parquet_scan, wrong_encoding
from rawmed.cohort.missing_values import mask_markers
from rawmed.cohort.spelling import typed_columns
from rawmed.cohort.sql import Database, column_types, file_literal, literal, one_row, quoted, scalar
from rawmed.cohort.workbooks import open_text_file
from rawmed.errors import RawmedError
from rawmed.spec.tables import Reading, ScopedMarker, table_name

_MAX_BLANK_LINES = 100_000  # lines of only spaces; wholly empty ones are not limited


@dataclass(frozen=True)
class Source:
    header: Header
    view: str  # SQL for the typed rows, with ROW beside the file's columns
    types: dict[str, str]

    @classmethod
    def of(cls, db: Database, header: Header, query: str) -> Self:
        types = column_types(db, f"SELECT * EXCLUDE ({ROW}) FROM ({query})")
        return cls(replace(header, names=list(types)), f"({query})", types)

    @property
    def name(self) -> str:
        return table_name(self.header.path.name)

    @property
    def blank_row(self) -> str:
        """SQL that is true for a row of `src` with no cell at all."""
        return " AND ".join(f"src.{quoted(column)} IS NULL" for column in self.types)

    def release(self, db: Database) -> None:
        db.execute(f"DROP TABLE IF EXISTS {_staging(self.name)}")


def load_source(
    db: Database,
    header: Header,
    reading: Reading,
    missing: Iterable[str | ScopedMarker] = (),
    most_rows: int | None = None,
    texts: Collection[str] = (),
) -> Source:
    """In a text file, the columns in `texts` are not typed, so that a code such as 250.10 keeps its spelling."""
    name, all_markers = table_name(header.path.name), [*reading.missing, *missing]
    markers = [marker for marker in all_markers if isinstance(marker, str)]
    limit = f"LIMIT {most_rows}" if most_rows else ""
    if header.separator is None:
        rows, place = f"(FROM {parquet_scan(header.path)} {limit})", ROW
        cells = _parquet_columns(db, header, rows, markers)
    else:
        rows, place = _staging(name), "rowid"
        stored = {name: f"c{index}" for index, name in enumerate(filter(None, header.names))}
        db.execute(f"CREATE OR REPLACE TABLE {rows} ({', '.join(f'{cell} VARCHAR' for cell in stored.values())})")
        for part in header.parts:
            if not most_rows or scalar(db, f"SELECT count(*) FROM {rows}") < most_rows:
                with open_text_file(part.path) as file:
                    _append_text(db, rows, part, file, list(stored), reading, markers, limit)
        _refuse_long_cells(db, header, rows, stored)
        typed = {name: cell for name, cell in stored.items() if name not in texts}
        cells = stored | typed_columns(db, rows, typed, header.path, header.separator, reading)
    view, selected = quoted(f"source {name}"), ", ".join(f"{cell} AS {quoted(name)}" for name, cell in cells.items())
    db.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT {place} AS {ROW}, {selected} FROM {rows}")
    types = column_types(db, f"SELECT * EXCLUDE ({ROW}) FROM {view}")
    scoped_markers = [marker for marker in all_markers if not isinstance(marker, str)]
    return Source(header, mask_markers(header, view, types, scoped_markers), types)


def repeated_rows(db: Database, rows: str, columns: Iterable[str]) -> str | None:
    """SQL for the places of the rows that repeat an earlier one in every cell, if there are any."""
    cells = ", ".join(map(quoted, columns))
    if not scalar(db, f"SELECT count(*) - count(DISTINCT hash({cells})) FROM {rows}"):
        return None
    return f"(SELECT {ROW} FROM {rows} QUALIFY row_number() OVER (PARTITION BY {cells} ORDER BY {ROW}) > 1)"


def without_repeats(db: Database, source: Source) -> tuple[Source, int]:
    """Also returns how many rows were left out. Empty ones stay, to be counted as such."""
    repeats = repeated_rows(db, f"(FROM {source.view} src WHERE NOT ({source.blank_row}))", source.types)
    if not repeats:
        return source, 0
    kept = replace(source, view=f"(FROM {source.view} WHERE {ROW} NOT IN {repeats})")
    return kept, int(scalar(db, f"SELECT count(*) FROM {repeats}"))


def _staging(name: str) -> str:
    return quoted(f"file {name}")


def _parquet_columns(db: Database, header: Header, rows: str, markers: list[str]) -> dict[str, str]:
    types, cells = column_types(db, f"SELECT * EXCLUDE ({ROW}) FROM {rows}"), {}
    try:
        # Parquet is read in place. Reading it once now makes a damaged file fail here and not later.
        texts = {name: quoted(name) for name, kind in types.items() if kind == "VARCHAR"}
        if others := [quoted(name) for name in types if name not in texts]:
            db.execute(f"SELECT {', '.join(f'max(hash({cell}))' for cell in others)} FROM {rows}")
        _refuse_long_cells(db, header, rows, texts)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error:
        raise damaged(header.path) from None
    for column, kind in types.items():
        cell = f"{quoted(column)}::VARCHAR" if kind == "UUID" else quoted(column)
        blanks = [*markers, ""] if kind == "VARCHAR" else [*markers, "nan"] if kind in ("DOUBLE", "FLOAT") else markers
        tests = [f"{cell} = TRY_CAST({literal(marker)} AS {kind})" for marker in blanks]
        cells[column] = f"CASE WHEN {' OR '.join(tests)} THEN NULL ELSE {cell} END" if tests else cell
    return cells


def _refuse_long_cells(db: Database, header: Header, rows: str, texts: dict[str, str]) -> None:
    longest = one_row(db, f"SELECT 0, {', '.join(f'max(strlen({cell}))' for cell in texts.values())} FROM {rows}")
    for name, length in zip(texts, longest[1:], strict=True):
        place = f"{header.path}, column '{name}',"
        limits.refuse_beyond(limits.CELL_BYTES, length or 0, "bytes in one cell", place, "Shorten or remove it")


def _append_text(
    db: Database,
    table: str,
    part: Header,
    file: Path,
    names: list[str],
    reading: Reading,
    markers: list[str],
    limit: str,
) -> None:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(part.names)))
    scan = (
        f"read_csv({file_literal(file)}, auto_detect = false, header = true, skip = {part.line}, "
        f"delim = {literal(part.separator)}, quote = '\"', escape = '\"', columns = {{{columns}}}, "
        f"nullstr = [{', '.join(map(literal, ['', ' ', *markers]))}], hive_partitioning = false, "
        f"encoding = {literal(encoding_of(part.path, reading))}, store_rejects = true, "
        f"rejects_limit = {_MAX_BLANK_LINES}, compression = '{'gzip' if is_gzip(file) else 'none'}')"
    )
    cells = [f"c{part.names.index(part.column(name, ''))}" for name in names]
    cells = [f"nullif(trim({cell}), '')" for cell in cells] if part.padded else cells
    try:
        db.execute(f"INSERT INTO {table} SELECT {', '.join(cells)} FROM {scan} {limit}")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise _unreadable(part, str(error)) from None
    _refuse_bad_lines(db, part)


def _unreadable(header: Header, message: str) -> RawmedError:
    """DuckDB's own message may quote a line, so only its cause is kept."""
    if "unicode" in message.lower():
        return wrong_encoding(header.path)
    if "gzip" in message.lower():
        return damaged(header.path)
    if "line size" in message.lower():
        return RawmedError(f"{header.path} has a line longer than the limit of 2 MB. Shorten or remove it.")
    return RawmedError(
        f"{header.path} mixes Windows and Unix line endings, or has a stray quote. Save it again from one program."
    )


def _refuse_bad_lines(db: Database, header: Header) -> None:
    """The reader sets aside the lines that it cannot split. Only those of nothing but spaces may be passed over."""
    faulty = f"regexp_matches(csv_line, '\\S') OR count(*) OVER () >= {_MAX_BLANK_LINES}"
    found = db.execute(f"SELECT line, error_type FROM reject_errors QUALIFY {faulty} ORDER BY 1 LIMIT 1").fetchall()
    db.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
    for line, kind in found:
        if "ENCODING" in kind or "UNICODE" in kind:
            raise wrong_encoding(header.path)
        if "SIZE" in kind:
            raise _unreadable(header, "line size")
        raise RawmedError(
            f"{header.path}: line {line} does not split into the header's {len(header.names)} columns. "
            "Look there for a stray separator or quote, or export the table again."
        )
