"""Writing the simulated cohort to a folder, in flat memory."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from rawmed.runs.stages import file_digest
from rawmed.simulation.icu import lab_items, simulate_tables
from rawmed.storage import directories
from rawmed.storage.outputs import announce_replacement
from rawmed.tables.writers import table_writer, write_table

_NOTICE = "SIMULATED.txt"
_STAYS_AT_ONCE = 20_000
_TABLES = ("stays", "labs", "medications", "infusions", "lab_items")
_HEADING = "A simulated ICU cohort of {} stays (seed {}), made by rawmed. No real person is in it.\n"
_CHECKSUM_LINE = r"([0-9a-f]{64})  (\w+\.\w+)\n"


def write_simulated(folder: Path, stays: int, seed: int, ending: str = "parquet") -> None:
    heading, notice_path = _HEADING.format(f"{stays:,}", seed), folder / _NOTICE
    notice = notice_path.read_text(errors="replace") if notice_path.is_file() else ""
    if notice.startswith(heading) and all((folder / f"{name}.{ending}").exists() for name in _TABLES):
        return
    owned_files = _parse_owned_files(notice_path, notice)
    directories.check_replaceable(folder, owned_files)
    announce_replacement(folder)
    with directories.open_staging_directory(folder) as staging_directory:
        _write_tables(staging_directory, stays, seed, ending)
        (staging_directory / _NOTICE).write_text(heading + directories.format_checksums(staging_directory))
        directories.replace_files(folder, staging_directory, owned_files, _NOTICE)


def _parse_owned_files(notice_path: Path, notice: str) -> set[tuple[str, str]]:
    """There is no run to record the checksums in, so the notice lists them. An edited notice owns nothing."""
    heading_pattern = re.escape(_HEADING).replace(re.escape("{}"), "[0-9,]+")
    if not re.fullmatch(f"{heading_pattern}(?:{_CHECKSUM_LINE})+", notice):
        return set()
    tables = {(name, checksum) for checksum, name in re.findall(_CHECKSUM_LINE, notice)}
    return tables | {(_NOTICE, file_digest(notice_path))}


def _write_tables(directory: Path, stay_count: int, seed: int, ending: str) -> None:
    with ExitStack() as stack:
        writers: dict[str, Callable[[pa.Table], object]] = {}
        for first in range(0, stay_count, _STAYS_AT_ONCE):
            for name, rows in simulate_tables(first, min(_STAYS_AT_ONCE, stay_count - first), seed).items():
                if name not in writers:
                    writers[name] = stack.enter_context(table_writer(directory / f"{name}.{ending}", rows.schema))
                writers[name](rows)
    write_table(directory / f"lab_items.{ending}", lab_items().schema, [lab_items()])
