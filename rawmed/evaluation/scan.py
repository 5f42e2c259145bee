"""Scanning every synthetic row for values that the privacy rules withhold. Only places and counts are reported."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rawmed.cohort.layout import Column, Layout, Role, Table
from rawmed.cohort.numbers import is_number
from rawmed.cohort.parents import key_text
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, is_date, literal, number_in, quoted, scalar, scan_parquet
from rawmed.cohort.store import Cohort
from rawmed.evaluation.copying import exceeds
from rawmed.evaluation.sides import Side, number_of, text_of
from rawmed.privacy.ages import get_age_limit, is_age_label
from rawmed.privacy.column_names import find_identifier_header
from rawmed.privacy.columns import IDENTIFIER_REASONS, classify_column, is_named_like_identifier, sample_cells
from rawmed.privacy.identifiers import IdentifierKind, classify_cells

_TELLING = "length(text) >= 6"  # a shorter text found in another column than its own is taken for a coincidence
_LONG_NUMBER = 100_000
_AGE_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Finding:
    place: str
    kind: str
    cells: int


class Scanner:
    """A rare text, an identifier or a far outlier counts at once.

    A rare pair, a value just past a cap or a date can come about by chance, so those count only when the synthetic
    rows have clearly more of them than held-out real rows have.
    """

    def __init__(self, db: Database, cohort: Cohort, train: Side, held_out: Side, min_persons: int) -> None:
        self._db, self._cohort, self._train, self._held_out = db, cohort, train, held_out
        self._layout: Layout = cohort.layout
        self._min_persons = min_persons
        self._collect_texts()

    def scan(self, side: Side, others: dict[str, Source]) -> list[Finding]:
        """`others` are the folder's tables that are not in the layout, such as dictionaries."""
        findings = []
        for table in self._layout.tables:
            for column in table.columns:
                place = f"{table.name}.{column.name}"
                findings += [Finding(place, kind, cells) for kind, cells in self._column(side, table, column) if cells]
        dictionaries = {table.dictionary.name: table for table in self._layout.events if table.dictionary}
        for name, source in (side.unaligned | others).items():
            if find_identifier_header(list(source.types)):
                findings.append(Finding(name, "identifier in a column name", 1))
            if name in dictionaries:
                findings += self._dictionary(source, dictionaries[name])
                findings += self._find_dictionary_identifiers(source, dictionaries[name])
                continue
            for number, (cell, sql_type) in enumerate(source.types.items(), 1):
                known = f"FROM telling UNION SELECT text FROM withheld WHERE is_key AND {_TELLING}"
                if cells := self._count(source.view, f"{key_text(quoted(cell), sql_type)} IN ({known})"):
                    findings.append(Finding(f"{name}, extra column {number}", "rare text or identifier", cells))
                elif cells := self._count_identifiers(source, cell):
                    findings.append(Finding(f"{name}, extra column {number}", "identifier", cells))
        return findings

    def _collect_texts(self) -> None:
        """`allowed`: what protected rows hold. `withheld`: other real values. `telling`: those that count anywhere."""
        db = self._db
        db.execute("CREATE OR REPLACE TABLE allowed (place TEXT, item TEXT, text TEXT)")
        db.execute("CREATE OR REPLACE TABLE withheld (place TEXT, is_key BOOLEAN, text TEXT)")
        for table in self._layout.tables:
            for column in table.columns:
                place = literal(f"{table.name}.{column.name}")
                if column.role == Role.GENERATED:
                    protected = scan_parquet(self._cohort.events_path("train", table))
                    pairs = f"coalesce({quoted(table.item) if table.item else 'NULL'}, ''), {quoted(column.name)}"
                    db.execute(f"INSERT INTO allowed SELECT DISTINCT {place}, {pairs} FROM {protected}")
                if column.role != Role.TIME and column.kind != "number" and not is_date(column.sql_type):
                    texts = self._withheld(table, column)
                    db.execute(f"INSERT INTO withheld SELECT {place}, {_is_key(column)}, text FROM ({texts})")
        db.execute(f"""
            DELETE FROM withheld WHERE (place, text) IN (SELECT place, text FROM allowed WHERE text IS NOT NULL);
            CREATE OR REPLACE TABLE telling AS SELECT DISTINCT text FROM withheld
            WHERE {_TELLING} AND {number_in("text")} IS NULL
              AND text NOT IN (SELECT text FROM allowed WHERE text IS NOT NULL)""")

    def _withheld(self, table: Table, column: Column) -> str:
        """SQL for a column's real values that may not appear, before those that protected rows hold are removed."""
        train, held_out = (side.sources[table.name] for side in (self._train, self._held_out))
        text, number = text_of(column, train.types), number_in("text")
        texts = f"SELECT {text} AS text FROM {train.view} UNION SELECT {text} FROM {held_out.view}"
        everything = f"FROM ({texts}) WHERE text IS NOT NULL"
        if column.role == Role.GENERATED or _is_key(column) or column.reason in IDENTIFIER_REASONS:
            return f"{everything} AND {number} IS NULL" if column.kind == "mixed" else everything
        # Of a column that is left null, what many persons share is harmless, and so is an ordinary number.
        stays = self._train.sources[self._layout.stays.name]
        ours, theirs = table.link or self._layout.stay_id, table.link_to or self._layout.stay_id
        ours, theirs = key_text(quoted(ours), train.types[ours]), key_text(quoted(theirs), stays.types[theirs])
        shared = f"""
            SELECT text FROM (SELECT {text} AS text, {ours} AS link FROM {train.view})
            JOIN (SELECT {theirs} AS link, {quoted(self._layout.person)} AS person FROM {stays.view}) USING (link)
            WHERE text IS NOT NULL GROUP BY 1 HAVING count(DISTINCT person) >= {self._min_persons}"""
        harmless = f"coalesce(abs({number}) < {_LONG_NUMBER}, TRY_CAST(text AS TIME) IS NOT NULL)"
        return f"{everything} AND NOT {harmless} AND text NOT IN ({shared})"

    def _column(self, side: Side, table: Table, column: Column) -> Iterator[tuple[str, int]]:
        source, place = side.sources[table.name], literal(f"{table.name}.{column.name}")
        text = text_of(column, source.types)
        if is_date(column.sql_type):
            yield "real date", self._beyond_chance(side, table, lambda rows: self._real_dates(rows, table, column))
        elif (
            column.role != Role.TIME
            and column.kind != "number"
            and not (_is_key(column) and self._merely_counts(side, table, column))
        ):
            hit = f"{text} IN (SELECT text FROM withheld WHERE place = {place}) OR {text} IN (FROM telling)"
            cell_count = self._count(source.view, hit)
            is_identifier = _is_key(column) or column.reason in IDENTIFIER_REASONS
            if not cell_count and column.role in (Role.GENERATED, Role.NULL) and not _is_key(column):
                is_identifier, cell_count = True, self._count_identifiers(source, column.name, place, column.role)
            yield "identifier" if is_identifier else "rare category", cell_count
        if column.role == Role.GENERATED and column.kind != "category" and not column.relative:
            yield "age over 89", self._count_old_ages(source, table, column)
        if column in table.dependent and not column.ranked:
            if column.kind != "category":
                yield "extreme value", self._extremes(source, table, column, far=True)
                yield (
                    "values past the caps",
                    self._beyond_chance(side, table, lambda rows: self._extremes(rows, table, column)),
                )
            if column.kind != "number" and table.item:
                yield (
                    "categories rare with their item",
                    self._beyond_chance(side, table, lambda rows: self._rare_pairs(rows, table, column)),
                )

    def _count_identifiers(
        self,
        source: Source,
        name: str,
        place: str = "NULL",
        role: Role = Role.NULL,
        ignored_kinds: tuple[IdentifierKind, ...] = (),
    ) -> int:
        """The cells in which the detectors find an identifier, whether or not the source has it."""
        cell, sql_type = quoted(name), source.types[name]
        if sql_type != "VARCHAR":
            if role == Role.GENERATED or not is_number(sql_type):
                return 0
            is_identifier = classify_column(sample_cells(self._db, source, name), name, sql_type, "typed")
            return self._count(source.view, f"{cell} IS NOT NULL") if is_identifier else 0
        # The protected texts are included, so that a column is judged on the same texts as in `prepare`.
        protected = f"SELECT text, 0 FROM allowed WHERE place = {place}"
        texts = f"SELECT {cell} AS text, 1 AS n FROM {source.view} UNION ALL {protected}"
        is_text = f"{number_in('text')} IS NULL" if role == Role.GENERATED else "true"
        query = (
            f"FROM (SELECT text, sum(n) FROM ({texts}) WHERE text IS NOT NULL GROUP BY 1) WHERE {is_text} ORDER BY 1"
        )
        row_counts = dict(self._db.execute(query).fetchall())
        kinds = classify_cells(list(row_counts), name)
        return sum(n for n, kind in zip(row_counts.values(), kinds, strict=True) if kind and kind not in ignored_kinds)

    def _count_old_ages(self, source: Source, table: Table, column: Column) -> int:
        """The unit of each series is inferred from its real numbers."""
        real = self._train.sources[table.name]
        by_item = bool(table.item and column.name == table.value and not column.per_stay)
        labels = self._cohort.labels(table) if by_item else {}
        real_pairs, pairs = (self._pairs(rows, table, column, number_of(column, rows.types)) for rows in (real, source))
        items = self._db.execute(f"SELECT DISTINCT item FROM ({pairs})").fetchall() if by_item else []
        series = [(labels.get(item, item), f"item = {literal(item)}") for (item,) in items]
        cell_count = 0
        for label, condition in [(column.name, "true"), *(entry for entry in series if is_age_label(entry[0]))]:
            query = f"SELECT cell FROM ({real_pairs}) WHERE cell IS NOT NULL AND {condition} LIMIT {_AGE_SAMPLE_ROWS}"
            numbers = np.asarray(self._db.execute(query).fetchnumpy()["cell"], np.float64)
            if limit := get_age_limit(label, numbers, column.is_age):
                cell_count += self._count(f"({pairs})", f"{condition} AND cell > {limit}")
        return cell_count

    def _find_dictionary_identifiers(self, source: Source, table: Table) -> Iterator[Finding]:
        declared = table.dictionary
        assert declared
        ignored_kinds = (IdentifierKind.AGE, *[IdentifierKind.DATE] * declared.public)
        for name, sql_type in source.types.items():
            if sql_type != "VARCHAR" and name.casefold() == declared.key.casefold():
                continue
            if cell_count := self._count_identifiers(source, name, ignored_kinds=ignored_kinds):
                yield Finding(f"{declared.name}.{name}", "identifier", cell_count)

    def _merely_counts(self, side: Side, table: Table, column: Column) -> bool:
        """Fresh keys count up from 1, and may well meet a real id on the way."""
        cell, source = f"TRY_CAST({quoted(column.name)} AS BIGINT)", side.sources[table.name]
        most = side.stays * (self._layout.max_events if column.role in (Role.ROW_KEY, Role.GROUP_KEY) else 1)
        counts = f"SELECT count({cell}) = count({quoted(column.name)}) AND max({cell}) <= {most} FROM {source.view}"
        return column.role != Role.NULL and bool(scalar(self._db, counts))

    def _beyond_chance(self, side: Side, table: Table, count: Callable[[Source], int]) -> int:
        found = count(side.sources[table.name])
        if not found:
            return 0
        natural = self._held_out.sources[table.name]
        totals = [self._count(source.view, "true") for source in (side.sources[table.name], natural)]
        return found if exceeds(found, totals[0], count(natural), totals[1]) else 0

    def _real_dates(self, rows: Source, table: Table, column: Column) -> int:
        cell = f"TRY_CAST({quoted(column.name)} AS TIMESTAMP)"
        return self._count(rows.view, f"{cell} IN (SELECT {cell} FROM {self._train.sources[table.name].view})")

    def _pairs(self, rows: Source, table: Table, column: Column, cell: str) -> str:
        item = text_of(table.column(table.item), rows.types) if table.item and not column.per_stay else "NULL"
        return f"SELECT coalesce({item}, '') AS item, {cell} AS cell FROM {rows.view}"

    def _rare_pairs(self, rows: Source, table: Table, column: Column) -> int:
        real = self._train.sources[table.name]
        trained = self._pairs(real, table, column, text_of(column, real.types))
        allowed = f"SELECT item, text FROM allowed WHERE place = {literal(f'{table.name}.{column.name}')}"
        is_text = f"{number_in('cell')} IS NULL" if column.kind == "mixed" else "true"
        found = self._pairs(rows, table, column, text_of(column, rows.types))
        return (
            0
            if column.per_stay
            else self._count(f"({found}) JOIN ({trained} EXCEPT {allowed}) USING (item, cell)", is_text)
        )

    def _extremes(self, rows: Source, table: Table, column: Column, far: bool = False) -> int:
        """Training rows' numbers that lie past their item's caps; if `far`, by many times the caps' span."""
        real = self._train.sources[table.name]
        caps = f"""
            SELECT item, low, high, {10 if far else 0} * (high - low + abs(high)) AS margin
            FROM {scan_parquet(self._cohort.caps_path)}
            WHERE "table" = {literal(table.name)} AND "column" = {literal(column.name)}"""
        withheld = f"""
            SELECT DISTINCT item, cell FROM ({self._pairs(real, table, column, number_of(column, real.types))})
            JOIN ({caps}) USING (item)
            WHERE (cell < low - margin OR cell > high + margin) AND (margin > 0 OR NOT {far})"""
        found = self._pairs(rows, table, column, number_of(column, rows.types))
        return self._count(f"({found}) JOIN ({withheld}) USING (item, cell)", "true")

    def _dictionary(self, source: Source, table: Table) -> list[Finding]:
        declared = table.dictionary
        if not (declared and table.item) or declared.public or not source.header.has(declared.key):
            return []
        key = source.header.column(declared.key, "")
        rare = f"""
            SELECT text FROM withheld WHERE place = {literal(f"{table.name}.{table.item}")}
            EXCEPT SELECT item FROM allowed"""
        cells = self._count(source.view, f"{key_text(quoted(key), source.types[key])} IN ({rare})")
        return [Finding(f"{declared.name}.{declared.key}", "rare category", cells)] * bool(cells)

    def _count(self, rows: str, test: str) -> int:
        return int(scalar(self._db, f"SELECT count(*) FROM {rows} WHERE {test}"))


def _is_key(column: Column) -> bool:
    is_id = column.role == Role.NULL and is_named_like_identifier(column.name, column.sql_type)
    return column.role in (Role.STAY_KEY, Role.ROW_KEY, Role.GROUP_KEY) or is_id
