"""Reading a folder's tables, and measuring each column."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from rawmed.cohort.files import DataFolder, parts_of
from rawmed.cohort.headers import Header, UnsafeHeaderError, read_header
from rawmed.cohort.missing_values import mask_markers
from rawmed.cohort.numbers import is_integer, is_number
from rawmed.cohort.reading import Source, load_source, without_repeats
from rawmed.cohort.sql import Database, is_date, one_row, quoted
from rawmed.cohort.workbooks import is_workbook
from rawmed.drafting.sentinels import infer_sentinels
from rawmed.errors import RawmedError
from rawmed.privacy.lexicon import split_words
from rawmed.spec.tables import FILE_ENDING, Reading, ScopedMarker, table_name
from rawmed.terminal import progress

_COMPARED_PARTS = 20
_NOT_TABLES = re.compile(r"(?i)^(licen[cs]e|readme|sha\d*sums|changelog|notes?|records|simulated|requirements)\.txt$")
_UNNAMED_SHEET = re.compile(r"(?i)(sheet|tabelle|feuil|hoja|foglio|blad|planilha|data) ?1?")
_NOT_KNOWN = ("?", "NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "\\N")
_NO_NUMBER = (".", "-", "--", "missing")


@dataclass(eq=False)
class Field:
    name: str
    sql_type: str
    filled: int
    distinct: int
    low: float | None  # of numbers
    high: float | None
    whole: bool  # it holds text or whole numbers, as keys do

    @property
    def words(self) -> str:
        return split_words(self.name)

    @property
    def plain(self) -> str:
        return self.words.replace(" ", "")

    @property
    def is_text(self) -> bool:
        return self.sql_type == "VARCHAR"

    @property
    def is_number(self) -> bool:
        return is_number(self.sql_type)

    @property
    def is_date(self) -> bool:
        return is_date(self.sql_type)

    def named(self, pattern: str) -> bool:
        """Names come both with and without marks between their words, so a pattern is tried on both spellings."""
        return any(re.search(pattern, spelling) for spelling in (self.words, self.plain))


@dataclass(eq=False)
class Sheet:
    file: str  # as a spec names it
    source: Source
    rows: int
    fields: list[Field]
    missing: list[str]  # the markers that are not numbers
    unmasked: Source  # with numbers such as -1 still in it

    @property
    def name(self) -> str:
        return table_name(self.file)

    def field(self, name: str) -> Field | None:
        return next((own for own in self.fields if own.name.casefold() == name.casefold()), None)

    def is_key(self, own: Field) -> bool:
        return own.whole and own.distinct == own.filled == self.rows


@dataclass
class Survey:
    sheets: list[Sheet] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # table -> why


def survey(db: Database, data: DataFolder, reading: Reading, max_rows: int) -> Survey:
    found, paths = Survey(), _tables(db, data, reading)
    names = [table_name(path.name) for path in paths]
    with progress("tables") as report:
        for done, (path, name) in enumerate(zip(paths, names, strict=True)):
            report(done, len(paths), "")
            if names.index(name) < done:
                found.left_out[path.relative_to(data.path).as_posix()] = "another file has the same name"
                continue
            exact = names.count(name) > 1 or (path.is_file() and parts_of(path.with_name(name)) not in ([], [path]))
            file = path.relative_to(data.path).as_posix() if exact and not is_workbook(path) else name
            try:
                sheet = _sheet(db, file, path, reading, max_rows)
            except UnsafeHeaderError as error:
                found.left_out[file] = error.reason
                continue
            if sheet.rows:
                found.sheets.append(sheet)
            else:
                found.left_out[name] = "it has no rows"
    return found


def _tables(db: Database, data: DataFolder, reading: Reading) -> list[Path]:
    """Files, or sheets, are one table if they lie together or are numbered, and have the same columns."""

    def alike(group: Path) -> bool:
        try:
            parts = parts_of(group)[:_COMPARED_PARTS]
            return len(parts) > 1 and len({frozenset(_header(db, part, reading).named) for part in parts}) == 1
        except RawmedError:
            return False

    files = [file for file in data.files() if not _NOT_TABLES.match(file.name) and not _is_empty(file)]
    tables, taken = [], set[Path]()
    for group in data.groups():
        parts = parts_of(group)
        stems = {re.sub(r"[0-9]+", "", FILE_ENDING.sub("", part.name)) for part in parts}
        if taken.isdisjoint(parts) and any(file in parts for file in files) and len(stems) <= 2 and alike(group):
            tables.append(group)
            taken.update(parts)
    for file in (file for file in files if file not in taken):
        sheets = parts_of(file) if is_workbook(file) else []
        filled = [sheet for sheet in sheets if _has_header(db, sheet, reading)]
        if filled:  # listed, so that the user learns why they are left out
            tables += [sheet for sheet in sheets if sheet not in filled and _has_unsafe_header(db, sheet, reading)]
        if len({frozenset(_header(db, sheet, reading).named) for sheet in filled}) <= 1:
            tables.append(file)
        else:  # a lone sheet that was never named is known by its workbook
            unnamed = [sheet for sheet in filled if _UNNAMED_SHEET.fullmatch(sheet.name)]
            own = [part.path for part in _header(db, file, reading).parts]
            tables += [file if [sheet] == unnamed == own else sheet for sheet in filled]
    return sorted(tables)


def _is_empty(file: Path) -> bool:
    return file.is_file() and not file.stat().st_size


def _header(db: Database, path: Path, reading: Reading) -> Header:
    return read_header(db, path, None, "its name", reading)


def _has_header(db: Database, path: Path, reading: Reading) -> bool:
    try:
        return len(_header(db, path, reading).named) > 1
    except RawmedError:
        return False


def _has_unsafe_header(db: Database, path: Path, reading: Reading) -> bool:
    try:
        _header(db, path, reading)
    except RawmedError as error:
        return isinstance(error, UnsafeHeaderError)
    return False


def _sheet(db: Database, file: str, path: Path, reading: Reading, max_rows: int) -> Sheet:
    header = _header(db, path, reading)
    source = _stored(db, load_source(db, header, reading, (), max_rows))
    if missing := _missing_markers(db, source):
        source = _stored(db, load_source(db, header, reading, missing, max_rows))
    unmasked, source = source, _mask_sentinels(db, source)
    rows, fields = one_row(db, f"SELECT count(*) FROM {source.view}")[0], []
    for name, kind in source.types.items():
        cell, numeric = quoted(name), is_number(kind)
        span = (
            f"min({cell})::DOUBLE, max({cell})::DOUBLE, bool_and({cell} = round({cell}))"
            if numeric
            else "NULL, NULL, NULL"
        )
        filled, distinct, low, high, whole = one_row(
            db, f"SELECT count({cell}), count(DISTINCT {cell}), {span} FROM {source.view}"
        )
        fields.append(
            Field(name, kind, filled, distinct, low, high, kind == "VARCHAR" or is_integer(kind) or bool(whole))
        )
    return Sheet(file, source, rows, fields, missing, unmasked)


def _mask_sentinels(db: Database, source: Source) -> Source:
    names = [name for name, sql_type in source.types.items() if sql_type == "VARCHAR" or is_number(sql_type)]
    markers = [
        scoped
        for marker in infer_sentinels(db, [source])
        for scoped in (
            [ScopedMarker(value=marker, column=name) for name in names] if isinstance(marker, str) else [marker]
        )
    ]
    return replace(source, view=mask_markers(source.header, source.view, source.types, markers))


def _stored(db: Database, source: Source) -> Source:
    """Typed once, without empty or repeated rows."""
    table = quoted(f"surveyed {source.name}")
    db.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {source.view} src WHERE NOT ({source.blank_row})")
    source.release(db)
    distinct, repeats = without_repeats(db, Source(source.header, table, source.types))
    if repeats:
        db.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {distinct.view}")
    return Source(source.header, table, source.types)


def _missing_markers(db: Database, source: Source) -> list[str]:
    """A marker holds for a whole table, so it counts only if no column uses it as a value."""
    markers, used = set[str](), set[str]()
    for name, kind in source.types.items():
        cell = quoted(name)
        if kind == "VARCHAR":
            odd = f"list_contains(?, {cell})"
            query = f"""
                SELECT list(DISTINCT {cell}) FILTER ({odd}),
                       bool_and(TRY_CAST({cell} AS DOUBLE) IS NOT NULL) FILTER (NOT {odd})
                FROM (SELECT DISTINCT {cell} FROM {source.view} WHERE {cell} IS NOT NULL)"""
            ((seen, numbers),) = db.execute(query, [[*_NOT_KNOWN, *_NO_NUMBER]] * 2).fetchall()
            for marker in seen or []:
                # NA is also sodium, so alone among texts it is a value.
                (markers if numbers or marker in ("?", "NULL", "\\N", "#N/A") else used).add(marker)
    return sorted(markers - used)
