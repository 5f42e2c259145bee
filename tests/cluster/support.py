import subprocess
import time
from pathlib import Path

from rawmed.cluster.jobs import queue_states
from tests.support import TINY

HOME = Path(__file__).parents[2]
SMALL = TINY | {"privacy.filter_copies": False, "generate.shard_stays": 10, "train.checkpoint_seconds": 0.2}


def until(holds, seconds=180):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it did not come about in time"
        time.sleep(0.05)


def sbatch(script, *arguments, options=(), environment=None):
    command = ["sbatch", "--parsable", "--cpus-per-task=1", "--output=/dev/null", *options, f"slurm/{script}.sh"]
    return subprocess.check_output([*command, *map(str, arguments)], cwd=HOME, env=environment, text=True).strip()


def wait_for(*jobs):
    until(lambda: not any(job.partition("_")[0] in jobs for job in queue_states()))


def logs(run):
    return "".join(log.read_text() for log in sorted((run / "private" / "logs").glob("*.log")))


def tables(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.parquet")}


def weights(run, stage="model"):
    return (run / "private" / stage / "weights.safetensors").read_bytes()
