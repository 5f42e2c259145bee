"""Writing tables as Parquet or CSV, a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.tables.csv_format import encode_header, encode_rows

Format = Literal["parquet", "csv", "meds"]
WRITER_METADATA = {b"writer": b"rawmed"}  # in the footer of a Parquet file


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], object]]:
    """The path's ending decides the format."""
    with path.open("wb") as file:
        if path.suffix == ".parquet":
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                writer.add_key_value_metadata(WRITER_METADATA)
                yield writer.write_table
        else:
            file.write(encode_header(schema))
            yield lambda part: file.write(encode_rows(part))


def write_table(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> int:
    """Returns the number of rows written."""
    rows = 0
    with table_writer(path, schema) as write:
        for part in parts:
            write(part)
            rows += len(part)
    return rows
