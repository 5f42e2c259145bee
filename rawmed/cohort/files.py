"""Finding a table's files in the data folder.

A table is named by a path: that of its file, workbook, sheet or folder of parts, or the stem of its numbered files.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

from rawmed.cohort import meds
from rawmed.cohort.workbooks import is_workbook, sheets_of
from rawmed.errors import RawmedError, did_you_mean
from rawmed.spec import Spec
from rawmed.spec.tables import FILE_ENDING, table_name

_MAX_DEPTH = 3
_PART_NUMBER = re.compile(r"(?i)(([-_. ]+(part|chunk|batch)?[-_ ]?[0-9]+)+| ?\([0-9]+\))$")


class DataFolder:
    """Tables are found by name, in any letter case and up to three folders down."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise RawmedError(f"The data folder {path} does not exist. Point --data at the folder with the tables.")
        self.path = path
        self._files: dict[str, list[Path]] = defaultdict(list)
        self._folders: dict[str, list[Path]] = defaultdict(list)
        self._series: dict[str, list[Path]] = defaultdict(list)
        self._workbooks: list[Path] = []
        if meds.is_meds(path) and (path / meds.WITH_TABLES).is_dir():
            path = path / meds.WITH_TABLES
        for parent, folders, files in os.walk(path, followlinks=True):
            here = Path(parent)
            parts = [folder for folder in folders if folder.lower().endswith(".parquet")]
            self._note(here, [name for name in files + parts if _is_table(name)])
            if meds.is_meds(here):
                parts.append("data")
                for name in meds.TABLES:
                    self._files[name].append(here / "data" / name)
            deep = len(here.relative_to(path).parts) >= _MAX_DEPTH
            folders[:] = [] if deep else [name for name in folders if name not in parts and _holds_data(here / name)]
            for name in folders:
                self._folders[name.lower()].append(here / name)

    def _note(self, here: Path, names: list[str]) -> None:
        stems = defaultdict(list)
        for name in names:
            self._files[table_name(name)].append(here / name)
            self._workbooks += [here / name] * is_workbook(here / name)
            stems[stem_of(name)].append(name)
        for stem, members in stems.items():
            if stem and any(table_name(name) != stem for name in members):
                self._series[stem].append(here / stem)

    def has(self, file: str) -> bool:
        return bool(self._candidates(table_name(file)))

    def get_files(self, name: str) -> list[Path]:
        """The files whose table name is exactly `name`, without numbered parts such as `labs_2.csv`."""
        return self._files.get(name, [])

    def tables(self) -> dict[str, Path]:
        """Every file, each taken for a table."""
        return {name: self._one(name, paths) for name, paths in sorted(self._files.items())}

    def files(self) -> list[Path]:
        return sorted(path for paths in self._files.values() for path in paths)

    def groups(self) -> list[Path]:
        """The folders and numbered files that could each be one table."""
        return sorted(path for found in (self._folders, self._series) for paths in found.values() for path in paths)

    def find(self, file: str) -> Path:
        found = self._candidates(table_name(file))
        if not found:
            raise RawmedError(
                f"No file for the table '{file}' in {self.path}.{did_you_mean(table_name(file), self._files)} "
                f"Add {table_name(file)}.csv, .csv.gz or .parquet, or correct --data or the spec."
            )
        if not FILE_ENDING.search(file):  # `labs` is all of labs.csv and labs_2.csv
            series = self._series.get(table_name(file), [])
            found = sorted({next((stem for stem in series if stem.parent == path.parent), path) for path in found})
        return self._one(file, found)

    def _candidates(self, name: str) -> list[Path]:
        if found := self._files.get(name) or self._series.get(name):
            return found
        sheets = [sheet for book in self._workbooks for sheet in sheets_of(book) if table_name(sheet.name) == name]
        return sheets or [folder for folder in self._folders.get(name, []) if parts_of(folder)]

    def _one(self, file: str, found: list[Path]) -> Path:
        if len(found) > 1:
            wanted = f"/{file.lower()}"
            spellings = {path: path.as_posix().lower() for path in found}
            exact = [p for p, s in spellings.items() if s.endswith(wanted) or FILE_ENDING.sub("", s).endswith(wanted)]
            if len(exact) != 1:
                names = ", ".join(str(path.relative_to(self.path)) for path in sorted(found))
                raise RawmedError(
                    f"Several files in {self.path} could be the table '{file}': {names}. "
                    "Keep one, or give its folder and ending in the spec."
                )
            found = exact
        return found[0]

    def versions(self, spec: Spec) -> dict[str, list[int]]:
        """Size and modification time of each file that the spec reads, to notice when one changes."""
        files = [*spec.files, *filter(self.has, spec.optional_files)]
        parts = (part for name in files for part in parts_of(self.find(name)))
        paths = [part.parent if is_workbook(part.parent) else part for part in parts]
        return {str(path): [path.stat().st_size, path.stat().st_mtime_ns] for path in paths}


def parts_of(path: Path) -> list[Path]:
    """The files or sheets that hold a table's rows."""
    if is_workbook(path):
        return sheets_of(path)
    if path.is_file() or is_workbook(path.parent):
        return [path]
    if meds.is_meds_table(path):
        return [file for file in parts_of(path.parent) if file.suffix == ".parquet"]
    if path.is_dir() and not any(
        _is_table(file.name) and stem_of(file.name) == path.name for file in path.parent.iterdir()
    ):
        files = [file for file in path.rglob("*") if file.is_file()]
    else:
        files = [file for file in path.parent.iterdir() if stem_of(file.name) == path.name]
    return [part for file in sorted(files) if _is_table(file.name) for part in parts_of(file)]


def stem_of(name: str) -> str:
    return _PART_NUMBER.sub("", table_name(name))


def _is_table(name: str) -> bool:
    """Office and macOS leave files of their own beside the real ones."""
    return bool(FILE_ENDING.search(name)) and not name.startswith((".", "~$"))


def _holds_data(folder: Path) -> bool:
    """A run kept inside the data folder has tables of the same names, which are not the source."""
    return not folder.name.startswith(".") and not (folder / "private" / "run.json").exists()
