"""Trained runs and large files for the benchmarks, made once and kept."""

from pathlib import Path
from tempfile import TemporaryDirectory

import rawmed
from bench.leaderboard.cells import FOLDERS
from bench.measuring import CACHE
from rawmed.cohort.sql import scratch_database
from rawmed.runs.folder import Run

KEPT_ROWS_A_STAY = 19.4


def trained_run(preset: str, data: Path) -> Run:
    rawmed.prepare(preset, data / FOLDERS[preset], CACHE / preset, settings={"train.max_minutes": 10})
    rawmed.train(CACHE / preset)
    return Run.open(CACHE / preset)


def simulated_csv(rows: int) -> Path:
    """A simulated cohort as gzipped CSV, with about so many rows in the window."""
    folder = CACHE / f"simulated-{rows}"
    if not folder.exists():
        with TemporaryDirectory(dir=CACHE) as name, scratch_database(CACHE) as db:
            rawmed.simulate(Path(name) / "parquet", round(rows / KEPT_ROWS_A_STAY))
            (Path(name) / "csv").mkdir()
            for file in (Path(name) / "parquet").glob("*.parquet"):
                db.read_parquet(str(file)).write_csv(f"{name}/csv/{file.stem}.csv.gz", compression="gzip")
            (Path(name) / "csv").rename(folder)
    return folder
