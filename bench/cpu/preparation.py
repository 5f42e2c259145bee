"""`rawmed prepare` on gzipped CSV with 7M rows in the window, beside pyarrow merely reading those files."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.csv

from bench.inputs import simulated_csv
from bench.measuring import CACHE, run_command
from bench.timing import best_seconds, compared
from rawmed.cohort.store import Cohort


def measure(data: Path) -> Iterator[dict]:
    files = simulated_csv(7_000_000)
    reading = best_seconds(lambda: [pyarrow.csv.read_csv(file) for file in files.glob("*.csv.gz")], repeats=1)
    with TemporaryDirectory(dir=CACHE) as run:
        seconds, gigabytes = run_command("prepare", "simulated", "--data", files, "--out", run)
        rows = sum(tally.kept for tally in Cohort(Path(run) / "private" / "cohort").ledger.rows.values())
    row = compared("prepare", rows / seconds, {"pyarrow, only reading": rows / reading}, "rows/s", 0.33)
    yield row | {"rows": rows, "seconds": round(seconds, 1), "peak_gb": round(gigabytes, 2)}
