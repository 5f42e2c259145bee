"""A run's jobs, as its logs and SLURM's queue tell of them. launch.sh names a log after its stage and job."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from rawmed.errors import RawmedError
from rawmed.runs.folder import Run

STAGES = ("prepare", "train_codec", "train_ar", "generate", "evaluate")
FINISHED, FAILED = "finished", "failed"
_LAST_LINES = 8


class Job(NamedTuple):
    stage: str
    id: str
    state: str  # FINISHED, FAILED, or the queue's own word
    log: Path

    @property
    def is_queued(self) -> bool:
        return self.state not in (FINISHED, FAILED)

    def last_lines(self) -> list[str]:
        """A job that failed before it could open its log has only submitit's."""
        logs = [self.log, *self.log.parent.glob(f"submitit/{self.id}_0_log.out")]
        return next(filter(None, map(_lines, logs)), ["It never started."])[-_LAST_LINES:]


def log_path(run: Run, stage: str, job: str) -> Path:
    return run.logs / f"{stage}.{job}.log"


def jobs_of(run: Run) -> list[Job]:
    """Oldest first."""
    named = (log.name.split(".")[:2] for stage in STAGES for log in run.logs.glob(f"{stage}.*.log"))
    found = sorted(named, key=lambda name: [int(number) for number in re.findall("[0-9]+", name[1])])
    # Jobs that have ended need no SLURM, which a machine that ran them locally may have installed but not running.
    queue, jobs = queue_states() if any(_may_go_on(log_path(run, *name)) for name in found) else {}, []
    for stage, job in found:
        log = log_path(run, stage, job)
        ended = FINISHED if _lines(log)[-1:] == ["Exit status 0."] else FAILED
        jobs.append(Job(stage, job, queue.get(job, ended), log))
    return jobs


def queue_states() -> dict[str, str]:
    if not shutil.which("squeue"):
        return {}
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--format=%i %T"]
    listed = subprocess.run(command, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise RawmedError(f"SLURM does not answer ({listed.stderr.strip()}). Try again later.")
    states = dict(line.lower().split() for line in listed.stdout.splitlines())
    return {job: state for job, state in states.items() if state != "completing"}


def _may_go_on(log: Path) -> bool:
    lines = _lines(log)
    return not (lines and lines[-1].startswith("Exit status")) or any("Requeueing job" in line for line in lines)


def _lines(log: Path) -> list[str]:
    return log.read_text(encoding="utf-8", errors="replace").splitlines()
