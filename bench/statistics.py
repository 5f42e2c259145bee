"""Fidelity and temporal statistics at the paper's size, beside the tests' pandas and SciPy oracle.

Two simulated cohorts stand for the real and the synthetic tables. Each measurement runs in a process of its own,
from Parquet files to figures. Ours also gives 95% intervals; the oracle gives none.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pyarrow.parquet as pq

import rawmed
from bench.measuring import record
from rawmed.cohort.layout import Layout
from rawmed.cohort.store import Cohort
from tests.evaluation import direct, oracle

ROWS_PER_STAY = 22.4


def measure(who: str, real: Path, other: Path, layout: Layout) -> tuple[dict[str, float], float, float]:
    start = perf_counter()
    if who == "oracle":
        values = oracle.figures(real, other, layout)
    else:
        values = {name: figure.value for name, figure in direct.figures(real, other, layout).items()}
    return values, perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def compare(folder: Path, rows: int, layout: Layout) -> dict[str, float]:
    real, other = folder / f"real-{rows}", folder / f"other-{rows}"
    result = {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for seed, side in enumerate((real, other)):
            pool.submit(rawmed.simulate, side, round(rows / ROWS_PER_STAY), seed=seed).result()
        result["rows"] = sum(pq.read_metadata(real / f"{table.name}.parquet").num_rows for table in layout.events)
        values = {}
        for who in ("ours", "oracle"):
            values[who], seconds, gigabytes = pool.submit(measure, who, real, other, layout).result()
            result |= {f"{who}_seconds": round(seconds, 2), f"{who}_peak_gib": round(gigabytes, 2)}
    result["ratio"] = round(result["oracle_seconds"] / result["ours_seconds"], 2)
    return result | {
        "largest_difference": max(abs(values["ours"][name] - value) for name, value in values["oracle"].items())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[700_000, 7_000_000])
    with TemporaryDirectory() as name:
        folder = Path(name)
        rawmed.simulate(folder / "small", 500)
        rawmed.prepare("simulated", folder / "small", folder / "run")
        layout = Cohort(folder / "run" / "private" / "cohort").layout
        sizes = [compare(folder, rows, layout) for rows in parser.parse_args().rows]
    record("statistics", {"sizes": sizes})


if __name__ == "__main__":
    main()
