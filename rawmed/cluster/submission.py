"""`rawmed submit`: the unfinished stages as a chain of jobs, through submitit."""

import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError

from rawmed.cluster.jobs import STAGES, Job, jobs_of, log_path
from rawmed.cluster.preemption import SIGNALS
from rawmed.cohort.files import DataFolder
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.runs.folder import Run
from rawmed.runs.outputs import is_generated
from rawmed.runs.shards import Part, get_shard_directory, shard_path, shard_ranges, shard_stays
from rawmed.runs.status import evaluation_is_current
from rawmed.spec.cluster import GeneratingJob, TrainingJob
from rawmed.tables.writers import Format
from rawmed.terminal import say

_LAUNCHER = Path(__file__).with_name("launch.sh")
_WARNING_SECONDS = 120


class Step(NamedTuple):
    """A stage's job. With several commands it is an array."""

    stage: str
    commands: list[list[str]]


def unfinished_steps(run: Run, stays: int | None, file_format: Format) -> list[Step]:
    if any(letter in str(run.path) for letter in "%\\\n"):
        raise RawmedError("SLURM cannot log to a path with %, a backslash or a line break. Choose another --out.")
    path, cohort = str(run.path), run.stamp("cohort")
    versions = DataFolder(run.data).versions(run.spec)
    prepared = cohort is not None and cohort.inputs == versions
    tasks = run.spec.cluster.generate.tasks
    parts = [Part(number, tasks) for number in range(1, tasks + 1)]
    done = [prepared, prepared and run.stamp("codec"), prepared and run.stamp("model"), False, False]
    if done[2]:
        stays = stays or Cohort(run.folder("cohort")).ledger.size
        done[3], shard_directory = (
            is_generated(run, run.synthetic, stays, "", file_format),
            get_shard_directory(run, stays),
        )
        done[4] = done[3] and evaluation_is_current(run)
        shards = shard_ranges(stays, shard_stays(run))
        missing = [part for part in parts if not all(shard_path(shard_directory, s).exists() for s in part.of(shards))]
        parts = missing or parts[:1]  # one must still join the shards
    generate = ["generate", path, "--format", file_format, *(["-n", str(stays)] if stays else [])]
    commands = [
        [["prepare", path, "--data", str(run.data), "--out", path]],
        [["train", path, "--stage", "codec"]],
        [["train", path]],
        [[*generate, "--part", str(part)] for part in parts],
        [["evaluate", path]],
    ]
    return [Step(stage, own) for stage, own, finished in zip(STAGES, commands, done, strict=True) if not finished]


def resources(run: Run, stage: str) -> dict[str, Any]:
    """As submitit's SLURM executor names them."""
    cluster = run.spec.cluster
    job = getattr(cluster, stage)
    gpus = job.gpus if isinstance(job, TrainingJob | GeneratingJob) else 0
    asked = {
        "partition": job.partition or cluster.partition,
        "account": job.account or cluster.account,
        "nodes": job.nodes if isinstance(job, TrainingJob) else 1,
        "ntasks_per_node": max(1, gpus),
        "gpus_per_node": gpus,
        "cpus_per_task": job.cpus,
        "mem": f"{math.ceil(job.memory_gb * 1024)}M",
        "time": job.minutes,
    }
    if stage == "train_codec" and (run.spec.method == "direct" or run.spec.by_visit):  # it only counts
        asked |= {"nodes": 1, "ntasks_per_node": 1, "gpus_per_node": 0}
    return {name: value for name, value in asked.items() if value}


def described(run: Run, step: Step) -> str:
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in resources(run, step.stage).items())


def record(run: Run) -> None:
    """Jobs read the spec from the run folder, so it may not change under those that are queued."""
    stored = Run.open(run.path)
    if (stored.spec, stored.data) == (run.spec, run.data):
        return
    if queued := [job.id for job in jobs_of(run) if job.is_queued]:
        if (stored.spec.model_copy(update={"cluster": run.spec.cluster}), stored.data) != (run.spec, run.data):
            raise RawmedError(f"{run.path} has jobs with other settings. Wait, or run: scancel {' '.join(queued)}")
        return
    with run.locked():
        run.save()


def submit_steps(run: Run, steps: list[Step], is_local: bool) -> list[tuple[Step, str]]:
    """If the first step is refused, an existing run gets its previous spec back."""
    run.journal.commit()  # a new run directory stays, since the logs that explain a failure are in it
    record(run)
    try:
        return run_locally(run, steps) if is_local else send_to_slurm(run, steps)
    except RawmedError:
        run.journal.roll_back()
        raise
    finally:
        run.keep_private()


def check_slurm_available() -> None:
    if not shutil.which("sbatch"):
        raise RawmedError("There is no sbatch here. Submit from a SLURM login node, or add --local.")


def send_to_slurm(run: Run, steps: list[Step]) -> list[tuple[Step, str]]:
    """Each step with its job. A stage that is still in the queue is not sent again."""
    queued, sent = [job for job in jobs_of(run) if job.is_queued], []
    # A job waits for all before it, so once one is sent again, those after it must be too.
    before = [job.id for job in queued if steps and STAGES.index(job.stage) < STAGES.index(steps[0].stage)]
    renewed = False
    for step in steps:
        own = [job for job in queued if job.stage == step.stage]
        if renewed and own:
            subprocess.run(["scancel", *(job.id for job in own)], check=False)
            own = []
        step = step._replace(commands=[command for command in step.commands if not _is_among(command, own)])
        new = _send(run, step, before) if step.commands else []
        sent.append((step, ",".join(sorted({job.partition("_")[0] for job in new + [job.id for job in own]}))))
        run.journal.commit()
        before, renewed = new + [job.id for job in own], renewed or bool(new)
    return sent


def _is_among(command: list[str], jobs: list[Job]) -> bool:
    return any(_heading(command).encode() in job.log.read_bytes() for job in jobs)


def _heading(command: list[str]) -> str:
    return f"Submitted part {command[-1]}.\n" if command[0] == "generate" else ""


def _send(run: Run, step: Step, after: list[str]) -> list[str]:
    executor = submitit.SlurmExecutor(run.logs / "submitit")
    executor.update_parameters(
        **resources(run, step.stage),
        job_name=f"rawmed-{step.stage}",
        signal_delay_s=_WARNING_SECONDS,
        stderr_to_stdout=True,
        dependency=":".join(["afterok", *after]) if after else None,
        srun_args=["--kill-on-bad-exit", f"--cpus-per-task={resources(run, step.stage)['cpus_per_task']}"],
        additional_parameters={"requeue": True, "kill_on_invalid_dep": "yes"},
    )
    try:
        jobs = executor.map_array(_launch, [[step.stage, str(run.path), *command] for command in step.commands])
    except FailedJobError as error:
        raise RawmedError(
            f"SLURM refused the job for {step.stage}: {error}\nCorrect [cluster.{step.stage}] and submit again."
        ) from None
    for job, command in zip(jobs, step.commands, strict=True):
        with log_path(run, step.stage, job.job_id).open("a", encoding="utf-8") as log:
            log.write(_heading(command))
    return [job.job_id for job in jobs]


def run_locally(run: Run, steps: list[Step]) -> list[tuple[Step, str]]:
    """Run the commands in turn, through submitit's local executor."""
    executor, sent = submitit.LocalExecutor(run.logs / "submitit"), []
    for step in steps:
        gpus = resources(run, step.stage).get("gpus_per_node", 0)
        executor.update_parameters(timeout_min=10**6, stderr_to_stdout=True, gpus_per_node=gpus)
        for command in step.commands:
            say(f"Running {step.stage}. Its log is in {run.logs}.")
            job = executor.submit(_launch, [step.stage, str(run.path), *command])
            if job.exception():
                lines = Job(step.stage, job.job_id, "", log_path(run, step.stage, job.job_id)).last_lines()
                raise RawmedError("\n  ".join([f"The job for {step.stage} failed. Its log ends:", *lines]))
        sent.append((step, job.job_id))
        run.journal.commit()
    return sent


def _launch(arguments: list[str]) -> None:
    """What a job runs. The launcher answers signals, in place of submitit."""
    launcher = subprocess.Popen(["bash", _LAUNCHER, *arguments], env=os.environ | {"RAWMED_PYTHON": sys.executable})
    for number in SIGNALS:
        signal.signal(number, lambda number, _: launcher.send_signal(number))
    if launcher.wait():
        raise ChildProcessError(f"rawmed ended with status {launcher.returncode}")
