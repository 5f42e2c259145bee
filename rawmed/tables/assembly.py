"""Joining finished shards into the folder that users get."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort.layout import Table
from rawmed.cohort.meds import WITH_TABLES
from rawmed.cohort.store import Cohort
from rawmed.tables.dictionaries import dictionaries
from rawmed.tables.manifest import ColumnEntry, TableEntry
from rawmed.tables.writers import Format, write_table


def assemble(cohort: Cohort, shards: Sequence[Path], folder: Path, file_format: Format) -> dict[str, TableEntry]:
    """A MEDS folder also holds the source's own tables, since MEDS has no place for most of their columns."""
    layout, entries = cohort.layout, {}
    place, ending = (f"{WITH_TABLES}/", "parquet") if file_format == "meds" else ("", file_format)
    (folder / place).mkdir(exist_ok=True)

    def parts(name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (pq.ParquetFile(shard / f"{name}.parquet").read(columns) for shard in shards)

    def written(table: Table, columns: list[str]) -> pa.Table:
        return pa.concat_tables(part.group_by(columns).aggregate([]) for part in parts(table.name, columns))

    for name, (table, own) in layout.files.items():
        file, derived = f"{place}{name}.{ending}", {rule.column for rule in cohort.regularities[table.name].formulas}
        rows = write_table(folder / file, cohort.source_schema(name), parts(name))
        columns = {c.file_name: ColumnEntry.of(c, table is layout.stays, c.name in derived) for c in own}
        entries[name] = TableEntry(file=file, rows=rows, columns=columns)
    for name, dictionary in dictionaries(cohort, written).items():
        file = f"{place}{name}.{ending}"
        rows = write_table(folder / file, dictionary.schema, [dictionary])
        columns = dict.fromkeys(
            dictionary.column_names, ColumnEntry(treatment="copied from the dictionary, without identifiers")
        )
        entries[name] = TableEntry(file=file, rows=rows, columns=columns)
    return entries
