"""The whole `rawmed generate` command, beside MOSTLY AI's engine trained on the same cohort."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from bench.inputs import trained_run
from bench.leaderboard.generators import train_mostly
from bench.measuring import run_command
from bench.peers import run_peer
from bench.timing import compared
from rawmed.runs.atomic import remove
from rawmed.spec import with_overrides

STAYS, PEER_STAYS, PEER_BATCHES = 100_000, 10_000, (2500, 10_000)
PEER_MINUTES = 1  # longer training would not change the size of its model


def rows_in(folder: Path) -> int:
    return sum(pq.read_metadata(file).num_rows for file in folder.rglob("*.parquet"))


def measure(data: Path) -> Iterator[dict]:
    for preset in ("eicu", "challenge-2012"):
        run, peers = trained_run(preset, data), {}
        remove(run.shards)
        remove(run.synthetic)
        seconds, _ = run_command("generate", run.path, "-n", STAYS)
        run.spec = with_overrides(run.spec, {"train.max_minutes": PEER_MINUTES})
        for batch in PEER_BATCHES:
            with TemporaryDirectory() as out:
                model = train_mostly(run)
                # The peer writes fewer stays, so its start-up is left out of its time.
                spent = float(run_peer("mostly", "generate", model, out, PEER_STAYS, batch).split()[-1])
                peers[f"mostlyai-engine, batch {batch}"] = rows_in(Path(out)) / spent
        yield compared(f"generate, {preset}", rows_in(run.synthetic) / seconds, peers, "rows/s", 4)
