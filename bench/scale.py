"""Time and peak memory of whole commands as their input grows tenfold. It writes bench/results/scale.json."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.inputs import simulated_csv, trained_run
from bench.measuring import CACHE, record, run_command
from rawmed.runs.atomic import remove


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public demo databases")
    run, results = trained_run("eicu", parser.parse_args().data), {}
    for stays in (100_000, 1_000_000):
        remove(run.shards)
        with TemporaryDirectory(dir=CACHE) as out:
            results[f"generate {stays} stays"] = run_command("generate", run.path, "-n", stays, "--out", out)
    remove(run.shards)
    files = simulated_csv(70_000_000)
    with TemporaryDirectory(dir=CACHE) as out:
        results["prepare 70000000 rows"] = run_command("prepare", "simulated", "--data", files, "--out", out)
    results["--help"] = min(run_command("--help") for _ in range(5))
    record("scale", {name: {"seconds": round(s, 2), "peak_gb": round(gb, 2)} for name, (s, gb) in results.items()})


if __name__ == "__main__":
    main()
