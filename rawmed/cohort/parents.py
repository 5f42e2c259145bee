"""A stay's row together with those of its parent tables, such as its admission's and its person's."""

from collections.abc import Iterable
from typing import NamedTuple

from rawmed.cohort.layout import Layout, ParentTable
from rawmed.cohort.reading import Source, without_repeats
from rawmed.cohort.sql import Database, as_text, quoted, scalar
from rawmed.cohort.table_loader import TableLoader
from rawmed.errors import RawmedError
from rawmed.spec.tables import ScopedMarker


class Joined(NamedTuple):
    source: Source
    homes: dict[str, tuple[str, str]]  # a parent's column -> that table, and the column's name there
    parents: list[ParentTable]


def key_text(cell: str, sql_type: str) -> str:
    """Keys are compared as text, because two files may hold one key in different types."""
    return f"trim({as_text(cell, sql_type)})"


def refuse_repeats(db: Database, source: Source, column: str, setting: str) -> None:
    repeats = scalar(db, f"SELECT count({quoted(column)}) - count(DISTINCT {quoted(column)}) FROM {source.view}")
    if repeats:
        raise RawmedError(
            f"{source.header.path}: column '{column}' must be unique, but {repeats:,} rows repeat a value. "
            f"Remove them, or correct {setting}."
        )


def with_parents(db: Database, stays: Source, parents: Iterable[tuple[Source, str, str]]) -> Joined:
    """Each parent comes with the link to it and its key. A column whose name is taken is called `table.column`."""
    homes, tables = dict[str, tuple[str, str]](), []
    for parent, link, key in parents:
        link, key = stays.header.column(link, "stays.parents"), parent.header.column(key, "stays.parents")
        refuse_repeats(db, parent, key, "stays.parents")
        names = {name: f"{parent.name}.{name}" if stays.header.has(name) else name for name in parent.types}
        homes |= {flat: (parent.name, name) for name, flat in names.items()}
        tables.append(ParentTable(name=parent.name, link=link, key=names[key]))
        stays = _joined(db, stays, parent, link, key, names)
    return Joined(stays, homes, tables)


def with_parents_again(db: Database, stays: Source, layout: Layout, found: dict[str, Source]) -> Source:
    """For tables in a cohort's layout. The columns of a parent that is not `found` are missing."""
    for table in (table for table in layout.parents if table.name in found and stays.header.has(table.link)):
        parent, columns = found[table.name], layout.files[table.name][1]
        present = [c for c in columns if parent.header.has(c.file_name) and not stays.header.has(c.name)]
        key = parent.header.column(layout.stays.column(table.key).file_name, "its name")
        refuse_repeats(db, parent, key, "the file")
        names = {parent.header.column(column.file_name, ""): column.name for column in present}
        stays = _joined(db, stays, parent, stays.header.column(table.link, ""), key, names)
    return stays


def load_parents(loader: TableLoader, layout: Layout, missing: Iterable[str | ScopedMarker] = ()) -> dict[str, Source]:
    keys = {t.name: layout.stays.column(t.key).file_name for t in layout.parents if loader.has_table(t.name)}
    return {name: without_repeats(loader.db, loader.load_table(name, key, missing))[0] for name, key in keys.items()}


def _joined(db: Database, stays: Source, parent: Source, link: str, key: str, names: dict[str, str]) -> Source:
    cells = "".join(f", parent.{quoted(name)} AS {quoted(flat)}" for name, flat in names.items())
    ours, theirs = (
        key_text(f"stay.{quoted(link)}", stays.types[link]),
        key_text(f"parent.{quoted(key)}", parent.types[key]),
    )
    query = f"SELECT stay.* {cells} FROM {stays.view} stay LEFT JOIN {parent.view} parent ON {ours} = {theirs}"
    return Source.of(db, stays.header, query)
