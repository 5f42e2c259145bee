"""A directory of tables as the Python API returns it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.tables.csv_format import decode_table
from rawmed.tables.manifest import Manifest


class TableFile:
    """An open Parquet or CSV file. Its contents stay readable after the path is replaced or removed."""

    def __init__(self, path: Path, schema: pa.Schema | None) -> None:
        """`schema` is required for CSV."""
        self._path, self._schema, self._file = path, schema, pa.OSFile(str(path))
        self._version = self._get_version()

    def read(self) -> pa.Table:
        if self._get_version() != self._version:
            raise RawmedError(f"{self._path} was modified in place after rawmed returned it. Generate it again.")
        if self._path.suffix == ".parquet":
            return pq.ParquetFile(self._file).read().replace_schema_metadata()
        assert self._schema is not None
        return decode_table(self._file, self._schema)

    def _get_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class Tables(Mapping[str, pa.Table]):
    """Arrow tables by name, as they were at construction.

    Each is read on access, since together they may not fit in memory.
    """

    def __init__(self, folder: Path, cohort: Cohort) -> None:
        self.folder = folder
        manifest, schemas = Manifest.read(folder), cohort.get_output_schemas()
        paths = [folder / table.file for table in manifest.tables.values()] if manifest else folder.glob("*.parquet")
        self._files = {path.stem: TableFile(path, schemas.get(path.stem)) for path in sorted(paths)}

    def __getitem__(self, name: str) -> pa.Table:
        return self._files[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled, so another process gets a dict of the tables."""
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return f"Tables({self.folder}: {', '.join(self)})"
