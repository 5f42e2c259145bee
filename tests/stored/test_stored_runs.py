"""What users stored with any release opens in this one. `freeze.py` made the archives."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import rawmed
from rawmed import RawmedError
from rawmed.runs.folder import Run
from rawmed.storage.formats import RUN_FORMAT
from tests.stored.freeze import VISIT_THRESHOLD
from tests.support import read_files

KEPT = sorted(Path(__file__).parent.glob("format-*/*.tar.xz"))
FORMAT_1_ARCHIVES = [archive for archive in KEPT if archive.parent.name == "format-1"]
LATER_ARCHIVES = [archive for archive in KEPT if archive not in FORMAT_1_ARCHIVES]


def get_archive_id(archive):
    return f"{archive.parent.name} {archive.name}"


def unpack_run(archive, directory):
    shutil.unpack_archive(archive, directory, filter="data")
    assert rawmed.load_spec(directory / "spec.toml").stays.id
    shutil.rmtree(directory / "run" / "private" / "shards")
    return directory / "run"


def get_states(run):
    return set(rawmed.status(run)["state"].to_pylist())


def assert_generates_similar_tables(run, directory):
    tables = rawmed.generate(run, 300, out=directory / "new", workers=1)
    for file in (run / "synthetic").glob("*.parquet"):
        old, new = pq.read_table(file), tables[file.stem]
        assert old.schema == new.schema
        if not file.stem.startswith("d_"):  # a dictionary does not grow with the stays
            assert len(new) / 300 == pytest.approx(len(old) / 40, rel=0.35)
    scores = rawmed.evaluate(run, synthetic=directory / "new", only=["fidelity"], out=directory / "report").to_pandas()
    scores = scores.query("side == 'synthetic'").set_index("metric").value
    assert scores["unigram"] > 0.8 if "unigram" in scores else scores["cde"] < 0.2


def read_real_rows(run):
    """By split and table. The persons of a visit cohort are renumbered, so their numbers are left out."""
    tables = {path.parts[-2:]: pd.read_parquet(path) for path in run.glob("private/real/*/*.parquet")}
    return {
        key: sorted(rows.drop(columns="person", errors="ignore").to_csv(index=False).splitlines())
        for key, rows in tables.items()
    }


def read_attrition(run):
    ledger = json.loads((run / "private" / "cohort" / "ledger.json").read_text())
    return [ledger[key] for key in ("stays", "parents", "rows", "splits")]


def test_every_format_so_far_is_kept():
    assert {file.parent.name for file in KEPT} == {f"format-{number + 1}" for number in range(RUN_FORMAT)}


@pytest.mark.parametrize("archive", LATER_ARCHIVES, ids=get_archive_id)
def test_stored_run_generates_without_source_or_training(archive, tmp_path):
    run = unpack_run(archive, tmp_path)
    expected_files = read_files(run / "private" / "model")
    assert get_states(run) == {"done"}
    assert_generates_similar_tables(run, tmp_path)
    assert read_files(run / "private" / "model") == expected_files
    assert not (run / "private" / "stages").exists()


@pytest.mark.parametrize("archive", FORMAT_1_ARCHIVES, ids=get_archive_id)
def test_format_1_run_is_refitted_without_source(archive, tmp_path):
    run = unpack_run(archive, tmp_path)
    old_files = {name: read_files(run / name) for name in ("private/codec", "private/model", "synthetic", "report")}
    expected_cohort = read_real_rows(run), read_attrition(run)
    assert get_states(run) == {"out of date"}
    assert "earlier release" in rawmed.status(run)["detail"][0].as_py()

    rawmed.train(run, settings=VISIT_THRESHOLD if archive.name.startswith("visits") else {})
    assert (read_real_rows(run), read_attrition(run)) == expected_cohort
    for stage in ("codec", "model"):
        (archived_directory,) = run.glob(f"private/stages/{stage}-*")
        assert read_files(archived_directory) == old_files[f"private/{stage}"]
        assert json.loads((run / "private" / stage / "stamp.json").read_text())["format"] == RUN_FORMAT

    shutil.rmtree(run / "private" / "stages")  # generation below cannot use the old weights
    assert_generates_similar_tables(run, tmp_path)
    assert [read_files(run / name) for name in ("synthetic", "report")] == [old_files["synthetic"], old_files["report"]]


@pytest.fixture
def format_1_run(tmp_path):
    return unpack_run(Path(__file__).parent / "format-1" / "direct.tar.xz", tmp_path)


def test_format_1_output_fails_export_check(format_1_run, tmp_path):
    old_report = read_files(format_1_run / "report")
    with pytest.raises(RawmedError, match="earlier release"):
        rawmed.export(format_1_run, tmp_path / "package", override=["inconclusive", "other-data"], by="owner")
    rawmed.evaluate(format_1_run, only=["privacy"])
    with pytest.raises(RawmedError, match="checks failed"):
        rawmed.export(format_1_run, tmp_path / "package", override=["inconclusive", "other-data"], by="owner")
    verdict = json.loads((format_1_run / "report" / "metrics.json").read_text())["verdicts"]["safe"]
    assert "earlier release" in verdict["reasons"][0]
    assert read_files(format_1_run / "private" / "stages" / "outputs-format-1" / "report") == old_report


def test_refused_command_leaves_format_1_run_unchanged(format_1_run):
    expected_files = read_files(format_1_run)
    with pytest.raises(RawmedError, match="not a stay attribute"):
        rawmed.generate(format_1_run, 5, where="no_such_column=1")
    assert read_files(format_1_run) == expected_files
    (format_1_run / "synthetic" / "labs.parquet").write_text("edited")
    with pytest.raises(RawmedError, match="edited"):
        rawmed.generate(format_1_run, 5)


def test_stored_setting_outside_bounds_is_clamped(format_1_run):
    for path in [format_1_run / "private" / "run.json", *format_1_run.glob("private/*/stamp.json")]:
        document = json.loads(path.read_text())
        document["spec"]["train"]["max_minutes"] = 1e12
        path.write_text(json.dumps(document))
    assert get_states(format_1_run) == {"out of date"}
    assert Run.open(format_1_run).spec.train.max_minutes == 10**6


def test_format_1_visits_with_notes_generate_when_every_code_is_suppressed(tmp_path):
    run = unpack_run(Path(__file__).parent / "format-1" / "visits.tar.xz", tmp_path)
    settings = {"privacy.min_persons_per_category": 1000, "reports.max_steps": 5, "model.max_steps": 10}
    tables = rawmed.generate(run, 20, out=tmp_path / "new", workers=1, settings=settings)
    assert set(tables["codes"]["code"].to_pylist()) == {"[rare]"}
    assert len(tables["reports"]) > 0
