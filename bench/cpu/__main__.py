"""Measure, and write bench/results/cpu.json. Nothing else should be running."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from bench.measuring import hardware
from bench.timing import RESULTS

PARTS = ["sampling", "search", "draw", "generation", "training", "preparation"]
STORED = RESULTS / "cpu.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public demo databases")
    parser.add_argument("--only", nargs="+", default=PARTS, choices=PARTS, help="keep the other rows as they are")
    arguments = parser.parse_args()
    rows = {row["name"]: row for row in json.loads(STORED.read_text())} if STORED.exists() else {}
    for part in arguments.only:
        for row in import_module(f"bench.cpu.{part}").measure(arguments.data):
            rows[row["name"]] = row | {"hardware": hardware()}
            print(json.dumps(row), flush=True)
            STORED.write_text(json.dumps(list(rows.values()), indent=1) + "\n")


if __name__ == "__main__":
    main()
