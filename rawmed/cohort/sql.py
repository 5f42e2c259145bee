"""A private DuckDB database, and the quoting that keeps users' names and cells from being read as SQL."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from rawmed.cohort.numbers import NUMBER_PATTERN, is_integer, is_number
from rawmed.errors import RawmedError
from rawmed.hardware import available_memory, usable_cores

Database = duckdb.DuckDBPyConnection


@contextmanager
def scratch_database(folder: Path | None) -> Iterator[Database]:
    """A database whose tables and spill live under `folder` and are removed afterwards. None keeps all in memory."""
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    threads = usable_cores()
    max_bytes = max(2, threads) * 2**30 if folder else available_memory()
    config: dict[str, Any] = {
        "memory_limit": f"{min(available_memory() // 2, max_bytes) >> 20}MiB",
        "threads": threads,
        "autoinstall_known_extensions": False,
    }
    directory = TemporaryDirectory(dir=folder) if folder else nullcontext("")
    with directory as scratch, duckdb.connect(":memory:", config=config) as db:
        db.execute(f"SET temp_directory = {literal(scratch)}; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            yield db
        except duckdb.IOException as error:
            raise OSError(str(error).removeprefix("IO Error: ")) from None
        except duckdb.OutOfMemoryException:
            resource = f"memory, or of disk under {folder}" if folder else "memory"
            raise RawmedError(f"Ran out of {resource}. Give the job more of it.") from None
        except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException) as error:
            # DuckDB quotes the offending cell, so its message is not passed on.
            raise RawmedError(
                f"A cell could not be converted ({type(error).__name__}). "
                "Check that the spec's time and link columns are the right ones."
            ) from None


def scratch_folder(db: Database) -> Path:
    return Path(scalar(db, "SELECT current_setting('temp_directory')"))


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `*`, `?` and `[` as wildcards."""
    text = str(path.absolute())
    # No pattern matches a backslash. DuckDB opens the text as a plain path when it matches nothing.
    return literal(text if "\\" in text else glob.escape(text))


def scan_parquet(*paths: Path) -> str:
    """SQL for the rows of `paths`. A directory named `key=value` must not add or override the column `key`."""
    return f"read_parquet([{', '.join(map(file_literal, paths))}], hive_partitioning = false)"


def one_row(db: Database, query: str) -> tuple[Any, ...]:
    return db.execute(query).fetchall()[0]


def scalar(db: Database, query: str) -> Any:
    return one_row(db, query)[0]


def column_types(db: Database, query: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in db.execute(f"DESCRIBE {query}").fetchall()}


def write_parquet(db: Database, query: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    db.execute(f"COPY ({query}) TO {literal(path.absolute())} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)")


def is_date(sql_type: str) -> bool:
    return sql_type.startswith(("TIMESTAMP", "DATE"))


def number_in(text: str) -> str:
    """SQL for the number that a text cell spells, or null."""
    return f"CASE WHEN regexp_full_match(trim({text}), '{NUMBER_PATTERN}') THEN TRY_CAST({text} AS DOUBLE) END"


def as_text(value: str, sql_type: str) -> str:
    """SQL for a cell's text. A whole number is spelt the same whichever numeric type holds it."""
    if is_number(sql_type) and not is_integer(sql_type):
        spelt = rf"regexp_replace({value}::VARCHAR, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
        return f"CASE WHEN isfinite({value}::DOUBLE) THEN {spelt} END"
    return f"{value}::VARCHAR"
