"""Against a real SLURM with two nodes."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

import rawmed
from rawmed.cluster.jobs import queue_states
from tests.cluster.support import logs, sbatch, tables, until, wait_for, weights

pytestmark = pytest.mark.usefixtures("slurm")
ENVIRONMENT = os.environ | {"RAWMED_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
# It stands in for a container: it checks the mounts, and has none of SLURM's commands.
APPTAINER = f"""#!/bin/bash
[[ $1 == exec && $2 == --mount && $3 == *source=*destination=* ]] || exit 9
while [[ $1 != rawmed ]]; do shift; done
echo "In the container."
PATH=/nowhere exec {sys.executable} -m "$@"
"""


def test_submit_takes_the_latent_method_to_a_report_on_two_nodes(data, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run, cluster = tmp_path / "it's a $run; `x`", {"cluster.train_codec.nodes": 2, "cluster.train_ar.nodes": 2}
    settings = cluster | {"method": "latent", "cluster.generate.tasks": 2, "model.max_steps": 20}
    jobs, again = (rawmed.submit(data / "spec.toml", data, run, 40, settings=settings) for _ in range(2))
    assert (again["job"], any(again["commands"].to_pylist())) == (jobs["job"], False)
    with pytest.raises(rawmed.RawmedError, match="jobs with other settings"):
        rawmed.submit(data / "spec.toml", data, run, 40)
    wait_for(*jobs["job"].to_pylist())
    assert rawmed.status(run)["state"].to_pylist() == ["done"] * 5, logs(run)
    assert logs(run).count("2 ranks on cpu") == 2
    assert not len(rawmed.submit(data / "spec.toml", data, run, 40, settings=settings))
    assert sorted(path.name for path in run.iterdir()) == ["private", "report", "synthetic"]


def test_a_signalled_job_and_a_killed_one_end_with_the_same_weights(data, tmp_path):
    (tmp_path / "apptainer").write_text(APPTAINER)
    (tmp_path / "apptainer").chmod(0o755)
    contained = ENVIRONMENT | {"RAWMED_IMAGE": "rawmed.sif", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    alone, broken = tmp_path / "left alone", tmp_path / "broken off"
    wait_for(sbatch("prepare", alone, data / "spec.toml", data, "--set", "model.max_steps=250", environment=contained))
    shutil.copytree(alone, broken)
    checkpoint = broken / "private" / "work" / "model" / "checkpoint.safetensors"

    def await_checkpoint():
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        until(lambda: checkpoint.exists() and checkpoint.stat().st_mtime_ns != before)

    job = sbatch("train_ar", broken, environment=contained)
    await_checkpoint()
    subprocess.run(["scancel", "--signal=TERM", job], check=True)
    until(lambda: queue_states().get(job) == "pending")
    other = sbatch("train_ar", alone, environment=ENVIRONMENT)
    await_checkpoint()
    for process in psutil.process_iter(["cmdline"]):  # scancel would send TERM first
        if process.info["cmdline"] == [sys.executable, "-m", "rawmed", "train", str(broken)]:
            process.kill()
    wait_for(job)
    assert [row["state"] for row in rawmed.status(broken).to_pylist()][2:4] == ["begun", "failed"]
    wait_for(sbatch("train_ar", broken, environment=ENVIRONMENT), other)
    assert (logs(broken).count("Resuming the transformer"), logs(broken).count("In the container")) == (2, 3), logs(
        broken
    )
    assert "Exit status 137." in logs(broken)
    assert weights(broken) == weights(alone)


def test_an_array_and_dask_jobs_give_the_tables_of_one_worker(trained_copy, tmp_path):
    settings = {"generate.shard_stays": 10, "generate.batch_size": 16}
    runs = [shutil.copytree(trained_copy, tmp_path / name) for name in ("an array", "dask's jobs")]
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    job = sbatch("generate", runs[0], "-n", 45, *sets, options=["--array=1-2"], environment=ENVIRONMENT)
    expected = tables(rawmed.generate(trained_copy, 45, workers=1, settings=settings).folder)
    rawmed.generate(runs[1], 45, settings=settings | {"cluster.dask.jobs": 1, "cluster.dask.cpus": 1})
    wait_for(job)
    assert [tables(run / "synthetic") for run in runs] == [expected] * 2
    assert "tls://127.0.0.1" in logs(runs[1])
    assert "tcp://" not in logs(runs[1])
