"""The rate and memory of generating codes, against one person at a time: python -m bench.visits.speed RUN"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.measuring import record, run_command
from rawmed.runs.atomic import remove
from rawmed.runs.folder import Run


def timed(run, persons, *options):
    remove(Run.open(run).shards)
    with TemporaryDirectory() as folder:
        seconds, gigabytes = run_command("generate", run, "-n", persons, "--out", Path(folder) / "out", *options)
    return {"persons": persons, "seconds": round(seconds, 1), "gigabytes": round(gigabytes, 2)}


def main(run):
    """One at a time gets a worker for each core too. Its rate leaves out the start-up; the batched one does not."""
    singly = ("--set", "generate.batch_size=1", "--set", "generate.shard_stays=500")
    few, more = (timed(run, persons, *singly) for persons in (1000, 9000))
    batched = [
        timed(run, persons, "--set", "generate.batch_size=none", "--set", "generate.shard_stays=none")
        for persons in (100_000, 1_000_000)
    ]
    rates = (
        batched[0]["persons"] / batched[0]["seconds"],
        (more["persons"] - few["persons"]) / (more["seconds"] - few["seconds"]),
    )
    record(
        "visit_speed",
        {
            "batched": batched,
            "one_at_a_time": [few, more],
            "persons_a_second": list(map(round, rates)),
            "ratio": round(rates[0] / rates[1], 1),
        },
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
