import json
import os
import shutil
import subprocess

import pytest

import rawmed
from tests.storage.conftest import SETTINGS
from tests.support import SPEC, command, read_files, ward, write_csv


def get_series(tables):
    """Each stay's first three tests and values, which requests with the same random numbers mostly share."""
    labs = tables["labs"].to_pandas().sort_values(["stay", "taken"], kind="stable").groupby("stay").head(3)
    return {(stay, *rows.test, *rows.value.fillna(0)) for stay, rows in labs.groupby("stay")}


@pytest.mark.parametrize(
    "request_arguments",
    [{"n": 61}, {"n": 60, "where": "sex=F"}, {"n": 60, "settings": {"generate.temperature": 0.99}}],
    ids=str,
)
def test_different_requests_give_independent_persons(request_arguments, run):
    series = get_series(rawmed.generate(run, 60))
    assert len(series & get_series(rawmed.generate(run, **request_arguments))) <= 3


def test_different_given_rows_give_independent_persons(run, tmp_path):
    series = []
    for name, text in (("first.csv", "sex\nF\nF\n"), ("second.csv", "sex\nF\nM\n")):
        (tmp_path / name).write_text(text)
        series.append(get_series(rawmed.generate(run, attributes=tmp_path / name, repeat=30)))
    assert len(series[0] & series[1]) <= 3


def test_manifest_settings_reproduce_output(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    rawmed.generate(run, 30, where="sex=F", seed=7, settings={"generate.top_p": 0.9})
    manifest = json.loads((run / "synthetic" / "manifest.json").read_text())
    assert (manifest["seed"], manifest["settings"]["generate.top_p"]) == (7, 0.9)
    rawmed.generate(
        copy, manifest["stays"], where=manifest["where"], seed=manifest["seed"], settings=manifest["settings"]
    )
    assert read_files(copy / "synthetic")["labs.parquet"] == read_files(run / "synthetic")["labs.parquet"]
    assert "same persons" not in capsys.readouterr().err
    rawmed.generate(run, 30, where="sex=F", out=tmp_path / "again")
    assert "same persons" in capsys.readouterr().err


def test_other_request_keeps_unfinished_shards(run):
    rawmed.generate(run, 20, part="1/2", settings={"generate.shard_stays": 10})
    (shard,) = run.glob("private/shards/*/*-000000000010")
    rawmed.generate(run, 5, seed=1)
    rawmed.generate(run, 6)
    assert shard.exists()
    assert len(list(run.glob("private/shards/*"))) == 2


def test_shared_files_and_messages_omit_source_name_and_excluded_values(tmp_path):
    tables, secrets = ward(150), ["jane_roe_extract", "P00007", "P00008", "Zyxwell"]
    tables["stays"]["sex"] = ["F", "M"] * 75
    spec = SPEC.replace(
        "[events", 'attributes = ["sex"]\n[cohort]\nwhere = ["person != P00007", "person != P00008"]\n[events'
    )
    source = write_csv(tmp_path / secrets[0], tables, f'name = "{secrets[0]}"\n{spec}')
    run, package, temporary_directory = tmp_path / "run", tmp_path / "package", tmp_path / "tmp"
    temporary_directory.mkdir()
    texts = []
    for arguments in (
        command("prepare", source / "spec.toml", "--data", source, "--out", run, settings=SETTINGS),
        command("generate", run, "-n", 20, "--where", "sex != Zyxwell", "--format", "meds"),
    ):
        environment = os.environ | {"TMPDIR": str(temporary_directory)}
        texts.append(subprocess.run(arguments, capture_output=True, check=True, env=environment).stderr)
    rawmed.evaluate(run, only="temporal")
    rawmed.export(run, package, override="not-run", by="owner")
    texts += read_files(package).values()
    assert [secret for secret in secrets if any(secret.encode() in text for text in texts)] == []
    assert json.loads((run / "private" / "cohort" / "ledger.json").read_text())["stays"]["left_out"] == {
        "fails person != [withheld]": 2
    }
    assert read_files(temporary_directory) == {}
