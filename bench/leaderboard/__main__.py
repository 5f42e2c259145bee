"""Run the cells that have no result yet, and print the boards as Markdown. Remove a result to run its cell again."""

import argparse
import json
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd

import rawmed
from bench.leaderboard.cells import CELLS, FOLDERS, Cell
from bench.leaderboard.generators import GENERATORS
from bench.leaderboard.weights import reconstruct_weights
from bench.measuring import CACHE, hardware
from bench.timing import RESULTS
from rawmed.evaluation.results import Metrics
from rawmed.runs.folder import Run
from rawmed.runs.locks import held

STORED = RESULTS / "leaderboard.json"
FIGURES = ["icde", "cde", "pcc", "time_gap", "event_count", "discriminator_auroc", "membership_auroc", "utility_gap"]


def score(cell: Cell, data: Path, folder: Path) -> dict:
    settings = cell.settings | {"train.max_minutes": cell.minutes}
    rawmed.prepare(cell.preset, data / FOLDERS[cell.preset], folder, seed=cell.seed, settings=settings)
    run, start = Run.open(folder), perf_counter()
    if cell.generator == "weights":
        return {"figures": reconstruct_weights(run)}
    synthetic = GENERATORS[cell.generator](run, cell.stays)
    seconds = round(perf_counter() - start)
    rawmed.evaluate(folder, synthetic=synthetic)
    metrics = Metrics.read(run.report)

    def side(name: str) -> dict[str, float]:
        figures = {figure: metrics.figure(figure, name) for figure in FIGURES}
        figures |= {task: sides[name] for task, sides in metrics.tasks["attribute"].items() if name in sides}
        return {figure: round(found.value, 4) for figure, found in figures.items() if found.value is not None}

    references = {name: side(name) for name in ("held_out", "protected", "real")}
    return {"seconds": seconds, "figures": side("synthetic"), "references": references}


def stored() -> dict[str, dict]:
    return json.loads(STORED.read_text()) if STORED.exists() else {}


def show(results: dict[str, dict]) -> None:
    """The mean over seeds. The references are those of each row that has several seeds."""
    rows = []
    for cell in (cell for cell in CELLS if cell.key in results):
        result = results[cell.key]
        rows.append({"board": cell.board, "name": cell.name, **result["figures"], "seconds": result.get("seconds")})
        for side, figures in result["references"].items() if cell._replace(seed=1) in CELLS else ():
            rows.append({"board": cell.board, "name": f"{cell.name}: {side}", **figures})
    for board, cells in pd.DataFrame(rows).groupby("board", sort=False):
        means = cells.groupby("name", sort=False).mean(numeric_only=True).dropna(axis=1, how="all")
        lines = [[board, *means], ["---"] * (1 + means.shape[1])]
        lines += [[name, *("" if pd.isna(x) else f"{x:.3f}" for x in row)] for name, row in means.iterrows()]
        print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(FOLDERS.values())}")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="BOARD/NAME/SEED", help="wildcards are allowed")
    arguments = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    for cell in CELLS:
        if cell.key not in stored() and any(fnmatch(cell.key, pattern) for pattern in arguments.only):
            with TemporaryDirectory(dir=CACHE) as folder:
                result = {"hardware": hardware(), **score(cell, arguments.data, Path(folder))}
            with held(CACHE / "lock"):  # so that several commands can share the cells between them
                STORED.write_text(json.dumps(stored() | {cell.key: result}, indent=1) + "\n")
    show(stored())


if __name__ == "__main__":
    main()
