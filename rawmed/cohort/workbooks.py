"""Spreadsheet workbooks. A sheet is named by a path inside its workbook, and read as the CSV file it would save as."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from rawmed.errors import RawmedError


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods") and path.is_file()


def sheets_of(workbook: Path) -> list[Path]:
    """Those that are not hidden."""
    sheets = _opened(workbook).sheets_metadata
    return [workbook / sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]


@contextmanager
def open_text_file(path: Path) -> Iterator[Path]:
    """`path` itself, or for a sheet a CSV file with no directory entry, which a killed process cannot leave behind."""
    if not is_workbook(path.parent):
        yield path
        return
    with TemporaryFile() as file:
        file.write(convert_to_csv(path))
        file.seek(0)
        yield Path(f"/dev/fd/{file.fileno()}")


def convert_to_csv(sheet: Path) -> bytes:
    status = sheet.parent.stat()
    return _convert_version(sheet.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=32)
def _convert_version(sheet: Path, *version: int) -> bytes:
    text = io.StringIO(newline="")
    rows = _opened(sheet.parent).get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
    # Not a comma, so that a number typed as text may have a decimal comma.
    csv.writer(text, delimiter=";").writerows(map(_spelt, row) for row in rows)
    return text.getvalue().encode()


def _opened(workbook: Path) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_path(workbook)
    except CalamineError:
        raise RawmedError(f"{workbook} is damaged or has a password. Save it again without one.") from None


def _spelt(cell: object) -> object:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # all the digits that a spreadsheet shows
    return cell.isoformat() if isinstance(cell, datetime | time) else cell
