import pytest

import rawmed
from rawmed import RawmedError
from tests.support import cli


def test_a_dry_run_shows_the_jobs_and_writes_nothing(data, tmp_path):
    settings = {"cluster.partition": "long", "cluster.train_ar.gpus": 4, "cluster.train_ar.partition": "gpu"}
    shown = cli("submit", data / "spec.toml", "--data", data, "--out", tmp_path / "run", "--dry-run", settings=settings)
    lines = [line for line in shown.stdout.splitlines() if "would be sent" in line]
    assert ["--partition=gpu" in line and "--ntasks-per-node=4" in line for line in lines] == [0, 0, 1, 0, 0]
    assert shown.stdout.count("--part ") == 4
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["a; touch x", "$(id)", "a\n#SBATCH --exclusive", "--wrap=id"])
def test_a_name_that_a_shell_could_read_is_refused(name, data, tmp_path):
    with pytest.raises(RawmedError, match=r"cluster\.account"):
        rawmed.submit(data / "spec.toml", data, tmp_path / "run", dry_run=True, settings={"cluster.account": name})


def test_the_local_executor_does_only_what_is_unfinished(trained_copy, simulated):
    def submitted():
        return rawmed.submit(trained_copy, simulated, trained_copy, 200, local=True).to_pylist()

    assert [job["stage"] for job in submitted()] == ["evaluate"]
    assert (trained_copy / "report" / "index.html").exists()
    assert submitted() == []


def test_refused_first_job_restores_stored_spec(data, tmp_path):
    run = tmp_path / "run"
    rawmed.prepare(data / "spec.toml", data, run)
    with pytest.raises(RawmedError, match="cohort is empty"):
        rawmed.submit(run, data, run, local=True, settings={"cohort.min_events": 99})
    assert rawmed.status(run)["state"][0].as_py() == "done"


def test_a_failed_job_shows_the_end_of_its_log(data, tmp_path):
    run = tmp_path / "run"
    with pytest.raises(RawmedError, match="cohort is empty"):
        rawmed.submit(data / "spec.toml", data, run, local=True, settings={"cohort.min_events": 99})
    job = rawmed.status(run).to_pylist()[1]
    assert (job["state"], "cohort is empty" in job["detail"]) == ("failed", True)
