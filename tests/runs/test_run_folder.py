import json
import subprocess
import sys
import time

import pytest

import rawmed
from rawmed import RawmedError
from rawmed.runs.folder import Run
from tests.support import TINY, cli, command, ward, write_csv

STAGES = ("cohort", "codec", "model")


def versions(run):
    return {stage: (run / "private" / stage / "stamp.json").stat().st_mtime_ns for stage in STAGES}


def states(run):
    return [row["state"] for row in rawmed.status(run).to_pylist() if "shard" not in row["stage"]]


def test_a_changed_setting_redoes_only_what_it_affects(tmp_path):
    data, run = write_csv(tmp_path / "data", ward()), tmp_path / "run"
    rawmed.prepare(
        data / "spec.toml", data, run, settings=TINY | {"method": "latent", "codec.max_steps": 2, "model.max_steps": 2}
    )
    assert states(run) == ["done", *["not begun"] * 4]
    rawmed.train(run, stage="codec")
    assert states(run)[:3] == ["done", "done", "not begun"]
    rawmed.train(run)
    for settings, redone in [
        ({}, []),
        ({"generate.top_k": 5, "train.checkpoint_seconds": 5}, []),
        ({"time.tokenization": False}, ["model"]),
        ({"codec.depth": 1}, ["codec", "model"]),
        ({"window_hours": 6}, list(STAGES)),
        ({"method": "direct"}, ["codec", "model"]),
        ({"codec.depth": 2}, []),
    ]:
        before = versions(run)
        rawmed.train(run, settings=settings)
        assert [stage for stage, version in versions(run).items() if version != before[stage]] == redone


def test_changed_data_is_noticed_and_touched_data_keeps_the_model(tmp_path):
    data, run = write_csv(tmp_path / "data", ward()), tmp_path / "run"
    settings = TINY | {"codec.max_steps": 2}
    rawmed.prepare(data / "spec.toml", data, run, settings=settings)
    rawmed.train(run, stage="codec")
    for seed, state in ((0, "done"), (1, "out of date")):
        write_csv(data, ward(seed=seed))
        rawmed.prepare(data / "spec.toml", data, run, settings=settings)
        assert states(run)[1] == state


def test_a_moved_run_generates_without_its_data_and_a_new_seed_does_not_retrain(trained_copy):
    record = trained_copy / "private" / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"data": "/nowhere"}))
    before = versions(trained_copy)
    assert len(rawmed.generate(trained_copy, 7, seed=5)["stays"]) == 7
    assert versions(trained_copy) == before


def test_a_failed_prepare_leaves_the_run_as_it_was(trained_copy, simulated):
    with pytest.raises(RawmedError, match="empty"):
        rawmed.prepare("simulated", simulated, trained_copy, settings={"cohort.min_age": 200})
    assert states(trained_copy)[:4] == ["done"] * 4


def test_other_peoples_files_are_never_replaced(trained_copy, simulated, tmp_path):
    mine = tmp_path / "mine"
    (mine / "private").mkdir(parents=True)
    (mine / "private" / "thesis.txt").write_text("years of work")
    (trained_copy / "synthetic" / "notes.txt").write_text("mine too")
    for attempt in (
        lambda: rawmed.prepare("simulated", simulated, mine),
        lambda: rawmed.demo(mine),
        lambda: rawmed.generate(trained_copy, 5, out=mine),
        lambda: rawmed.generate(trained_copy, 5),
        lambda: rawmed.evaluate(trained_copy, out=mine),
    ):
        with pytest.raises(RawmedError, match="left alone"):
            attempt()
    assert [path.name for path in mine.rglob("*")] == ["private", "thesis.txt"]
    assert (trained_copy / "synthetic" / "notes.txt").exists()


def test_private_is_for_the_owner_only(trained):
    assert [
        path for path in [trained / "private", *(trained / "private").rglob("*")] if path.stat().st_mode & 0o077
    ] == []


def test_two_commands_cannot_work_on_one_run(trained_copy):
    with Run.open(trained_copy).locked():
        result = cli("generate", trained_copy, "-n", 5)
    assert (result.returncode, "Another command" in result.stderr) == (1, True)


def test_a_run_from_a_newer_release_is_refused(trained_copy):
    record = trained_copy / "private" / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(RawmedError, match="newer rawmed"):
        rawmed.status(trained_copy)


def kill_when(arguments, run, pattern):
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while not any(run.glob(pattern)):
            assert process.poll() is None, f"the command ended before {pattern} appeared"
            time.sleep(0.005)
        process.kill()


def test_kills_lose_no_finished_work_and_change_nothing(tmp_path):
    data, killed, unbroken = write_csv(tmp_path / "data", ward(150)), tmp_path / "killed", tmp_path / "unbroken"
    settings = TINY | {
        "method": "latent",
        "train.checkpoint_seconds": 0.1,
        "generate.shard_stays": 10,
        "privacy.filter_copies": False,
    }

    def run_command(folder):
        return command(
            "run", data / "spec.toml", "--data", data, "--out", folder, "-n", 150, "--workers", 1, settings=settings
        )

    for pattern, expected in [
        ("private/work/real", ["not begun"] * 5),
        ("private/work/codec/checkpoint*", ["done", "begun", *["not begun"] * 3]),
        ("private/work/model/checkpoint*", ["done", "done", "begun", "not begun", "not begun"]),
        ("private/shards/*/0*", ["done", "done", "done", "begun", "not begun"]),
    ]:
        kill_when(run_command(killed), killed, pattern)
        assert states(killed) == expected
        assert [path.name for path in killed.iterdir()] == ["private"]
    finished = {path: path.stat().st_mtime_ns for path in killed.glob("private/shards/*/0*/*")}
    for folder in (killed, unbroken):
        subprocess.run(run_command(folder), check=True, capture_output=True)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert (killed / "synthetic" / "labs.parquet").read_bytes() == (
        unbroken / "synthetic" / "labs.parquet"
    ).read_bytes()


def test_help_loads_no_heavy_library():
    code = (
        "import sys, rawmed.cli; print(sorted({'torch', 'duckdb', 'pyarrow', 'pydantic', 'dask'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "generate" in cli("--help").stdout


def test_the_demo_runs_and_says_that_it_is_simulated(tmp_path):
    result = cli("demo", "--out", tmp_path / "demo", "-n", 60, settings=TINY)
    assert result.returncode == 0, result.stderr
    assert "no real person" in result.stderr
    assert "No real person" in (tmp_path / "demo" / "report" / "index.html").read_text()
    assert states(tmp_path / "demo") == ["done"] * 5
