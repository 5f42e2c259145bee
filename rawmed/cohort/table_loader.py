"""Loading tables in a cohort's layout: rawmed's own output exactly, and any other file as a source file."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort.files import DataFolder
from rawmed.cohort.headers import Header, parquet_scan, read_header
from rawmed.cohort.reading import Source, load_source
from rawmed.cohort.sql import Database, scratch_folder
from rawmed.spec.tables import Reading, ScopedMarker
from rawmed.tables.csv_format import decode_rows, encode_header, encode_rows
from rawmed.tables.writers import WRITER_METADATA, table_writer


@dataclass
class TableLoader:
    """`path` is a directory of tables, or the file of one table.

    `reading` and type inference apply only to files that rawmed did not write. Its own files are recognized by their
    contents, so they may be copied without their manifest. `schemas` holds their column types, by table name.
    """

    db: Database
    path: Path
    reading: Reading
    schemas: Mapping[str, pa.Schema]

    @cached_property
    def directory(self) -> DataFolder | None:
        return DataFolder(self.path) if self.path.is_dir() and self.path.suffix != ".parquet" else None

    def has_table(self, name: str) -> bool:
        return self.directory is not None and bool(self.directory.get_files(name) or self.directory.has(name))

    def load_table(
        self,
        name: str,
        key: str | None,
        missing: Iterable[str | ScopedMarker] = (),
        header_columns: Iterable[str] = (),
        text_columns: Collection[str] = (),
    ) -> Source:
        """`key` or one of `header_columns` locates the header row. No type is inferred for `text_columns`."""
        paths = self.directory.get_files(name) if self.directory else [self.path]
        if len(paths) == 1 and (parquet_path := self._get_exact_parquet(paths[0], self.schemas.get(name))):
            return Source.of(self.db, Header(paths[0], []), f"FROM {parquet_scan(parquet_path)}")
        path = self.directory.find(name) if self.directory else self.path
        header = read_header(self.db, path, key, "its name", self.reading, header_columns)
        texts = [header.column(column, "its name") for column in text_columns]
        return load_source(self.db, header, self.reading, missing, texts=texts)

    def _get_exact_parquet(self, path: Path, schema: pa.Schema | None) -> Path | None:
        """A Parquet file with the values that rawmed wrote to `path`; None if rawmed did not write `path`."""
        if not path.is_file():
            return None
        try:
            with pa.OSFile(str(path)) as file:
                if path.suffix == ".parquet":
                    return path if WRITER_METADATA.items() <= (pq.read_metadata(file).metadata or {}).items() else None
                return self._convert_csv(file, schema) if path.suffix == ".csv" and schema else None
        except (ValueError, LookupError, TypeError, OSError):
            return None  # the source file reader reports what is wrong, without quoting a cell

    def _convert_csv(self, file: pa.NativeFile, schema: pa.Schema) -> Path | None:
        """None unless encoding the decoded rows reproduces `file` byte for byte."""
        output_path, offset = scratch_folder(self.db) / f"{uuid4().hex}.parquet", len(encode_header(schema))
        with table_writer(output_path, schema) as write_rows:
            for rows in decode_rows(file, schema):
                encoded = encode_rows(rows)
                if file.read_at(len(encoded), offset) != encoded:
                    return None
                offset += len(encoded)
                write_rows(rows)
        return output_path
