"""Dictionary tables for the synthetic folder."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from rawmed.cohort.layout import TEXT_MARKER, Table
from rawmed.cohort.store import Cohort
from rawmed.privacy.dictionaries import redact_dictionary
from rawmed.privacy.identifiers import find_identifier_cells
from rawmed.tables.facts import joined

Written = Callable[[Table, list[str]], pa.Table]  # the distinct rows that were written in these columns


def dictionaries(cohort: Cohort, written: Written) -> dict[str, pa.Table]:
    """A public dictionary keeps all its keys, and any other only those written. A key that it lacks gets a row."""
    users: dict[str, list[Table]] = defaultdict(list)
    for table in cohort.layout.events:
        if table.dictionary:
            users[table.dictionary.name].append(table)
    return {name: _dictionary(cohort, tables, written) for name, tables in users.items()}


def _dictionary(cohort: Cohort, tables: list[Table], written: Written) -> pa.Table:
    declared = tables[0].dictionary
    assert declared
    rows, key, used = cohort.dictionary(declared.name), [declared.key, *declared.also.values()], []
    for table in tables:
        assert table.item and table.dictionary
        own = written(table, [table.item, *table.dictionary.also]).drop_null()
        used.append(pa.table([own[at].cast(pa.string()) for at in range(own.num_columns)], key[: own.num_columns]))
    wanted = (
        pa.concat_tables(used, promote_options="default")
        .group_by(key)
        .aggregate([])
        .sort_by([(k, "ascending") for k in key])
    )
    ours, theirs = (joined("", side.select(key).columns, len(side)) for side in (wanted, rows))
    lacking = wanted.filter(pc.invert(pc.is_in(ours, theirs.unique())))
    is_kept = pc.is_in(theirs, ours.unique())
    if all(table.dictionary and table.dictionary.public for table in tables):
        keys = rows[declared.key].cast(pa.string()).fill_null("").to_pylist()
        is_kept = pc.or_(is_kept, pc.invert(pa.array(find_identifier_cells(keys, declared.key), pa.bool_())))
    # A stored cohort may hold a dictionary as it was in the source.
    rows = redact_dictionary(rows.filter(is_kept), declared)
    cells = {field.name: pa.nulls(len(lacking), field.type) for field in rows.schema}
    if pa.types.is_string(cells[declared.label].type):
        markers = pa.array([table.column(table.item).marker for table in tables if table.item], pa.string())
        cells[declared.label] = pc.if_else(pc.is_in(lacking[declared.key], markers), TEXT_MARKER, None)
    for name in key:
        try:
            cells[name] = lacking[name].cast(cells[name].type)
        except pa.ArrowInvalid:  # the event table holds text where the dictionary holds numbers
            rows = rows.set_column(rows.schema.get_field_index(name), name, rows[name].cast(pa.string()))
            cells[name] = lacking[name]
    return pa.concat_tables([rows, pa.table(cells, schema=rows.schema)])
