"""A table's column names, and where they stand in each of its files."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import duckdb

from rawmed.cohort import limits, meds
from rawmed.cohort.files import parts_of, stem_of
from rawmed.cohort.sql import Database, column_types, file_literal, literal, scalar
from rawmed.cohort.workbooks import convert_to_csv, is_workbook, open_text_file
from rawmed.errors import RawmedError, did_you_mean
from rawmed.privacy.column_names import find_identifier_header, is_record
from rawmed.spec.tables import Reading

ROW = "__row"  # a row's place in its table
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50


@dataclass(frozen=True)
class Header:
    """Reading it is quick, so a wrong name is reported before any long load."""

    path: Path
    names: list[str]
    separator: str | None = None  # None for Parquet
    line: int = 0
    padded: bool = False  # a space follows each separator
    parts: list["Header"] = field(default_factory=list)  # of a table in text files

    def has(self, name: str) -> bool:
        return any(folded(name) == folded(known) for known in self.names)

    def column(self, name: str, setting: str) -> str:
        """The file's own spelling of a column that the spec names."""
        for known in self.names:
            if folded(known) == folded(name):
                return known
        raise _missing_column(self.path, name, setting, self.names)

    @property
    def named(self) -> set[str]:
        """A column with no name is a spreadsheet's padding or a data frame's row index."""
        return {folded(name) for name in self.names if name}


class _NoSuchHeader(RawmedError):
    pass


class UnsafeHeaderError(_NoSuchHeader):
    """The column names are real data. `reason` says so without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.reason = reason


def _check_names(path: Path, names: list[str], rows: list[list[str]], key: str | None) -> None:
    """A line that has the column `key` is a header, unless `key` could be a cell itself."""
    if (not key or any(map(str.isdigit, key))) and is_record(names, rows):
        raise UnsafeHeaderError(path, "its first row is a record, and not column names; add a header row")
    if match := find_identifier_header(names):
        raise UnsafeHeaderError(
            path, f"its column names hold {match[1]}, first in column {match[0] + 1}; rename them, or unpivot the table"
        )


def folded(name: str) -> str:
    return name.strip().casefold()


def read_header(
    db: Database, path: Path, key: str | None, setting: str, reading: Reading, others: Iterable[str] = ()
) -> Header:
    """The header is the first line that has the column `key`, so titles above it do no harm.

    With no key, it is the first line that has one of the `others`, or else the first that is more than half full.
    """
    parts, others = parts_of(path), list(others)
    kinds = {part.suffix.lower() == ".parquet" for part in parts}
    if len(kinds) != 1:
        raise RawmedError(f"{path} must hold either Parquet files or text files. Export the table again.")
    if kinds.pop():
        try:
            query = f"SELECT * EXCLUDE ({ROW}) FROM {parquet_scan(path)} LIMIT {_MAX_TITLE_LINES}"
            header = Header(path, list(column_types(db, query)))
            rows = db.execute(f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM ({query})").fetchall()
        except duckdb.Error:
            raise damaged(path) from None
        _check_names(path, header.names, list(map(list, rows)), key if key and header.has(key) else None)
        header.column(key or header.names[0], setting)
    else:
        header = _of_parts(db, path, parts, key, setting, reading, others)
    limits.refuse_beyond(limits.COLUMNS, len(header.names), "columns", path, "Export only those that you need")
    if reserved := [name for name in header.names if name.startswith("__")]:
        raise RawmedError(
            f"{path} has the column '{reserved[0]}', but names that start with __ are reserved. Rename it."
        )
    return header


def _of_parts(
    db: Database, path: Path, parts: list[Path], key: str | None, setting: str, reading: Reading, others: list[str]
) -> Header:
    headers, passed_over = [], []
    for part in parts:
        try:
            headers.append(_text_header(db, part, key, setting, reading, others))
        except _NoSuchHeader as error:
            if not is_workbook(part.parent):  # a workbook may have sheets of notes
                raise
            passed_over.append(error)
    if not headers:
        raise passed_over[0]
    if is_workbook(path) and len({frozenset(header.named) for header in headers}) > 1:
        headers = _own_sheets(path, headers, keyed=bool(key or others))
    for other in headers:
        if different := sorted(other.named ^ headers[0].named):
            raise RawmedError(
                f"{headers[0].path} and {other.path} are read as one table, but only one has the column "
                f"'{different[0]}'. Give them the same columns, or name one of them exactly in the spec."
            )
    return replace(headers[0], path=path, parts=headers)


def _own_sheets(workbook: Path, headers: list[Header], keyed: bool) -> list[Header]:
    """Those named as the workbook is. With no key to tell tables from notes, those like the longest."""
    if named := [header for header in headers if stem_of(header.path.name) == stem_of(workbook.name)]:
        return named
    longest = max(headers, key=lambda header: len(convert_to_csv(header.path)))
    return [header for header in headers if keyed or header.named == longest.named]


def _text_header(
    db: Database, path: Path, key: str | None, setting: str, reading: Reading, others: list[str]
) -> Header:
    encoding = encoding_of(path, reading)
    with open_text_file(path) as file:
        lines = _first_lines(file, path, encoding)
    if not any(line.strip() for line in lines):
        raise _NoSuchHeader(f"{path} is empty. Export the table again, with its header row.")
    wanted = set(map(folded, others))
    key = key or next((name for line in lines for name in _names_in(line) if folded(name) in wanted), "")
    separators = _SEPARATORS if key else _sniffed_separator(db, path, encoding)
    widest = max(len(_fields(line, separators[0])) for line in lines)
    for number, line in enumerate(lines):
        for separator in separators:
            names = [name.strip() for name in _fields(line, separator)]
            padded = line.count(f"{separator} ") >= max(1, len(names) - 1)
            header = Header(path, names, separator, number, padded)
            if header.has(key) if key else len(header.named) > widest / 2:
                _check_names(path, names, _split_lines(lines[number + 1 :], separator), key)
                named = list(map(folded, names))
                if repeats := [index for index, name in enumerate(named) if name and name in named[:index]]:
                    raise RawmedError(
                        f"{path}: columns {named.index(named[repeats[0]]) + 1} and {repeats[0] + 1} have the same "
                        "name. Rename or remove one."
                    )
                return header
    if not key:
        raise _NoSuchHeader(f"{path} has no header row in its first {_MAX_TITLE_LINES} lines. Add one.")
    names, *rows = _split_lines(lines, max(_SEPARATORS, key=lines[0].count)) or [[]]
    is_data = is_record(names, rows) or find_identifier_header(names)
    raise _missing_column(path, key, setting, [] if is_data else names)


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    """The records in `lines`, of which a quoted cell may span several."""
    try:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:
        return []


def _sniffed_separator(db: Database, path: Path, encoding: str) -> str:
    options = f"encoding = {literal(encoding)}, all_varchar = true, null_padding = true, ignore_errors = true"
    try:
        with open_text_file(path) as file:
            query = f"SELECT Delimiter FROM sniff_csv({file_literal(file)}, {options}, sample_size = 2048)"
            return str(scalar(db, query))
    except duckdb.Error:
        raise RawmedError(
            f"{path} does not read as a table. Export it again as CSV, with one kind of line ending."
        ) from None


def encoding_of(part: Path, reading: Reading) -> str:
    return "utf-8" if is_workbook(part.parent) else reading.encoding


def parquet_scan(path: Path) -> str:
    """SQL for the rows, with their places."""
    parts = ", ".join(map(file_literal, parts_of(path)))
    files = f"read_parquet([{parts}], union_by_name = true, hive_partitioning = false)"
    rows = f"(SELECT (file_index << 40) + file_row_number AS {ROW}, * FROM {files})"
    return meds.table_query(path.name, rows, ROW) if meds.is_meds_table(path) else rows


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def damaged(path: Path) -> RawmedError:
    return RawmedError(f"{path} is cut short or damaged. Download or export it again.")


def wrong_encoding(path: Path) -> RawmedError:
    return RawmedError(f"{path} is not in the expected encoding. Save it as UTF-8, or set reading.encoding.")


def _names_in(line: str) -> list[str]:
    return re.split(f'[{_SEPARATORS}"\r\n]', line)


def _fields(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _first_lines(text_file: Path, path: Path, encoding: str) -> list[str]:
    opener = gzip.open if is_gzip(text_file) else open
    try:
        with opener(text_file, "rt", encoding=encoding.replace("utf-8", "utf-8-sig")) as file:
            return list(islice(file, _MAX_TITLE_LINES))
    except UnicodeError:
        raise wrong_encoding(path) from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged(path) from None


def _missing_column(path: Path, name: str, setting: str, known: Iterable[str]) -> RawmedError:
    return _NoSuchHeader(
        f"{path} has no column '{name}'.{did_you_mean(name, known)} Add it to the file, or correct {setting}."
    )
