import os
import shlex
import shutil

import pytest

import rawmed
from rawmed import RawmedError, load_spec
from rawmed.runs.folder import Run
from rawmed.runs.stages import get_stage_settings
from rawmed.spec.settings import Privacy
from tests.storage.conftest import SETTINGS
from tests.support import read_files, ward, write_csv


def read_stages(run):
    return {name: read_files(run / "private" / name) for name in ("real", "cohort", "codec", "model")}


def forbid_training(monkeypatch):
    monkeypatch.setattr("rawmed.pipeline.fit_model", lambda *_: pytest.fail("the model was trained"))


@pytest.mark.parametrize(
    ("key", "value", "original_value"), [("model.layers", 2, 1), ("window_hours", 6, 12), ("seed", 1, 0)]
)
def test_stages_are_reused_when_settings_return(key, value, original_value, run, tmp_path, monkeypatch, capsys):
    expected_stages = read_stages(run)
    rawmed.train(run, settings={key: value})
    assert f"again, since it was made with other settings ({key})" in capsys.readouterr().err
    assert read_stages(run) != expected_stages

    moved_run = run.rename(tmp_path / "moved")
    forbid_training(monkeypatch)
    monkeypatch.setattr("rawmed.runs.preparation.DataFolder", lambda _: pytest.fail("the source was read"))
    rawmed.train(moved_run, settings={key: original_value})
    assert read_stages(moved_run) == expected_stages
    assert rawmed.status(moved_run)["state"].to_pylist()[:4] == ["done"] * 4


def test_checkpoint_is_kept_when_settings_change(run):
    def begin_training(layer_count):
        opened_run = Run.open(run)
        opened_run.spec = opened_run.spec.model_copy(
            update={"model": opened_run.spec.model.model_copy(update={"layers": layer_count})}
        )
        return opened_run.begin("model", opened_run.inputs("model")) / "checkpoint.safetensors"

    begin_training(2).write_text("two layers")
    assert not begin_training(3).exists()
    assert begin_training(2).read_text() == "two layers"


def test_archived_cohort_of_outdated_source_is_not_reused(tmp_path):
    source, run = write_csv(tmp_path / "source", ward()), tmp_path / "run"
    old_labs = rawmed.prepare(source / "spec.toml", source, run)["labs"]
    os.utime(source / "labs.csv", (0, 0))
    rawmed.prepare(source / "spec.toml", source, run)
    assert not (run / "private" / "stages").exists()
    write_csv(source, ward(seed=1))
    rawmed.prepare(source / "spec.toml", source, run, settings={"window_hours": 6})
    rawmed.train(run, stage="codec", settings={"window_hours": 12})
    labs = rawmed.prepare(source / "spec.toml", source, tmp_path / "fresh")["labs"]
    assert labs != old_labs
    assert read_files(run / "private" / "real") == read_files(tmp_path / "fresh" / "private" / "real")


def test_interrupted_cohort_activation_is_completed(run):
    (run / "private" / "real").rename(run / "private" / "cohort" / "real")
    assert rawmed.evaluate(run, only="temporal", seed=1).num_rows


def test_stage_settings_include_privacy():
    expected_keys = {f"privacy.{name}" for name in Privacy.model_fields} - {"privacy.filter_copies"}
    for stage in ("cohort", "codec", "model"):
        assert {key for key in get_stage_settings(stage, load_spec("eicu")) if "privacy." in key} == expected_keys


def test_status_lists_removable_directories(run, monkeypatch):
    rawmed.train(run, settings={"model.layers": 2})
    total_line, *lines = rawmed.status(run).schema.metadata[b"disk_usage"].decode().splitlines()
    assert "To free" in total_line
    assert "model.layers" in lines[-1]
    for line in lines:
        shutil.rmtree(shlex.split(line, comments=True)[-1])
    assert not list(run.glob("private/stages/*"))
    forbid_training(monkeypatch)
    assert len(rawmed.generate(run, 5)["stays"]) == 5


@pytest.mark.parametrize(
    "command",
    [
        lambda run, _: rawmed.generate(run, 5, where="no_such_column=1", settings={"model.layers": 2}),
        lambda run, _: rawmed.generate(run, 5, where="sex=X", settings={"window_hours": 6}),
        lambda run, _: rawmed.generate(run, attributes=run / "missing.csv", settings={"seed": 1}),
        lambda run, _: rawmed.generate(run, 5, out=run / "private", settings={"model.layers": 2}),
        lambda run, _: rawmed.generate(run, 5, settings={"seed": 1, "cluster.dask.scheduler": "tcp://a.invalid:1"}),
        lambda run, _: rawmed.generate(run, 5.5, seed=3),
        lambda run, _: rawmed.train(run, settings={"cohort.min_events": 99}),
        lambda run, _: rawmed.train(run, settings={"model.layers": 10**9}),
        lambda run, source: rawmed.evaluate(
            run, synthetic=source.parent, seed=3, out=run / "new", settings={"seed": 1, "stays.id": "x"}
        ),
        lambda run, _: rawmed.evaluate(run, synthetic=run / "private" / "work", settings={"seed": 1}),
        lambda run, source: rawmed.run(run, source / "missing", run, settings={"model.layers": 2}),
    ],
)
def test_refused_command_leaves_run_unchanged(command, run, source, monkeypatch):
    expected_files = read_files(run)
    forbid_training(monkeypatch)
    with pytest.raises(RawmedError):
        command(run, source)
    assert read_files(run) == expected_files


def test_refusal_by_training_restores_previous_stages(run, monkeypatch):
    expected_files = read_files(run)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(RawmedError, match="no GPU"):
        rawmed.train(run, settings={"window_hours": 6, "train.device": "cuda"})
    assert read_files(run) == expected_files


@pytest.mark.parametrize("command", [rawmed.prepare, rawmed.run, rawmed.submit])
def test_refused_command_creates_no_run_directory(command, source, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no sbatch
    for data, settings in ((source / "missing", {}), (source, {"cohort.min_events": 99})):
        with pytest.raises(RawmedError):
            command(source / "spec.toml", data, tmp_path / "runs" / "new", settings=SETTINGS | settings)
    assert list(tmp_path.iterdir()) == []
