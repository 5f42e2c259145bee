import hashlib
import json
import shutil

import pytest

import rawmed
from rawmed import RawmedError
from rawmed.evaluation.export import OVERRIDES
from rawmed.evaluation.results import Verdict
from tests.support import TINY, cli, ward, write_csv


@pytest.fixture(scope="module")
def evaluated(trained, tmp_path_factory):
    run = shutil.copytree(trained, tmp_path_factory.mktemp("evaluated") / "run")
    rawmed.evaluate(run, only=["privacy"])
    return run


@pytest.fixture
def evaluated_copy(evaluated, tmp_path):
    return shutil.copytree(evaluated, tmp_path / "run")


def read_privacy_verdict(report_directory):
    return json.loads((report_directory / "metrics.json").read_text())["verdicts"]["safe"]


def test_the_package_holds_tables_report_checksums_and_datasheet(evaluated_copy, tmp_path):
    package = tmp_path / "package"
    for _ in range(2):
        assert cli("export", evaluated_copy, package).returncode == 0
    files = {path.relative_to(package).as_posix() for path in package.rglob("*") if path.is_file()}
    tables = {f"synthetic/{path.name}" for path in (evaluated_copy / "synthetic").iterdir()}
    assert files == tables | {"report/index.html", "report/metrics.json", "DATASHEET.md", "SHA256SUMS"}
    sums = dict(line.split("  ")[::-1] for line in (package / "SHA256SUMS").read_text().splitlines())
    assert sums == {name: hashlib.sha256((package / name).read_bytes()).hexdigest() for name in files - {"SHA256SUMS"}}
    datasheet = (package / "DATASHEET.md").read_text()
    assert all(words in datasheet for words in ("simulated", "safe to share? Passed", "prescriber_id"))
    assert "overriding" not in datasheet
    (package / "report" / "mine.txt").write_text("")
    with pytest.raises(RawmedError, match="left alone"):
        rawmed.export(evaluated_copy, package)


def test_export_of_failed_output_requires_named_override(trained_copy, tmp_path, monkeypatch):
    run, package = trained_copy, tmp_path / "package"
    with pytest.raises(RawmedError, match="no report"):
        rawmed.export(run, package)
    monkeypatch.setattr("rawmed.evaluation.verdicts.safety", lambda _: Verdict(outcome="failed", reasons=["Copies."]))
    rawmed.evaluate(run, only=["privacy"])
    for options, message in [
        ({}, "checks failed"),
        ({"override": ["inconclusive"], "by": "owner"}, "checks failed"),
        ({"override": ["failed"]}, "--by"),
    ]:
        with pytest.raises(RawmedError, match=message):
            rawmed.export(run, package, **options)
    assert not package.exists()
    rawmed.export(run, package, override=["failed"], by="The data owner")
    datasheet = (package / "DATASHEET.md").read_text()
    assert "The data owner chose to release" in datasheet
    assert "`failed`" in datasheet


def test_export_rejects_report_without_attacks_or_of_other_tables(trained_copy, independent, release, tmp_path):
    for options, message in [
        ({"only": ["temporal"]}, "not run"),
        ({"only": ["privacy"], "synthetic": release(independent)}, "other data"),
    ]:
        rawmed.evaluate(trained_copy, **options)
        with pytest.raises(RawmedError, match=message):
            rawmed.export(trained_copy, tmp_path / "package")


def test_export_rejects_inconclusive_report(tmp_path):
    data, run = write_csv(tmp_path / "data", ward()), tmp_path / "run"
    rawmed.run(data / "spec.toml", data, run, 1, settings=TINY)
    with pytest.raises(RawmedError, match="inconclusive"):
        rawmed.export(run, tmp_path / "package")


@pytest.mark.parametrize("has_manifest", [True, False])
def test_output_of_earlier_split_neither_passes_nor_exports(has_manifest, evaluated_copy, simulated, tmp_path):
    run, tables = evaluated_copy, shutil.copytree(evaluated_copy / "synthetic", tmp_path / "tables")
    if not has_manifest:
        (tables / "manifest.json").unlink()
    rawmed.prepare(run, simulated, run, seed=1)
    with pytest.raises(RawmedError, match="other data"):
        rawmed.export(run, tmp_path / "package")
    rawmed.evaluate(run, synthetic=tables, only=["privacy"])
    verdict = read_privacy_verdict(run / "report")
    assert verdict["outcome"] != "passed"
    assert "another split" in verdict["reasons"][0]
    with pytest.raises(RawmedError, match="--override other-data"):
        rawmed.export(run, tmp_path / "package")


def test_output_of_earlier_model_exports_only_when_its_settings_return(evaluated_copy, tmp_path):
    rawmed.train(evaluated_copy, settings={"model.max_steps": 2})
    with pytest.raises(RawmedError, match="earlier model"):
        rawmed.export(evaluated_copy, tmp_path / "package")
    rawmed.train(evaluated_copy, settings={"model.max_steps": 200})
    rawmed.export(evaluated_copy, tmp_path / "package")


def test_export_omits_files_missing_from_manifest(evaluated_copy, simulated, tmp_path):
    run, package = evaluated_copy, tmp_path / "package"
    expected_names = sorted(path.name for path in (run / "synthetic").iterdir())
    (run / "synthetic" / ".checkpoints").mkdir()
    for name in ("jane_roe.parquet", ".checkpoints/labs.parquet"):
        shutil.copy(simulated / "labs.parquet", run / "synthetic" / name)
    rawmed.export(run, package)
    assert sorted(path.name for path in (package / "synthetic").rglob("*")) == expected_names

    rawmed.evaluate(run, only=["privacy"])
    assert read_privacy_verdict(run / "report")["outcome"] == "failed"
    assert "jane_roe" not in json.dumps(json.loads((run / "report" / "metrics.json").read_text())["checksums"])
    with pytest.raises(RawmedError, match="did not generate"):
        rawmed.export(run, package, override=list(OVERRIDES), by="owner")


@pytest.mark.parametrize("edit", ["table", "table and manifest", "no manifest", "report"])
def test_export_rejects_edited_files_despite_overrides(edit, evaluated_copy, simulated, tmp_path):
    table, manifest = evaluated_copy / "synthetic" / "labs.parquet", evaluated_copy / "synthetic" / "manifest.json"
    old_checksum = hashlib.sha256(table.read_bytes()).hexdigest()
    if edit.startswith("table"):
        shutil.copy(simulated / "labs.parquet", table)
    if edit == "table and manifest":
        manifest.write_text(manifest.read_text().replace(old_checksum, hashlib.sha256(table.read_bytes()).hexdigest()))
    if edit == "no manifest":
        manifest.unlink()
    if edit == "report":
        (evaluated_copy / "report" / "index.html").write_text("Passed")
    with pytest.raises(RawmedError, match="edited or missing"):
        rawmed.export(evaluated_copy, tmp_path / "package", override=list(OVERRIDES), by="owner")
    assert not (tmp_path / "package").exists()


def test_output_with_given_rows_fails_privacy_verdict(trained_copy, tmp_path):
    (tmp_path / "attributes.csv").write_text("age\n30\n")
    output_directory = rawmed.generate(trained_copy, attributes=tmp_path / "attributes.csv", repeat=30).folder
    for name in ("manifest.json", "CONTAINS_REAL_ROWS.md"):
        (output_directory / name).unlink()
    rawmed.evaluate(trained_copy, synthetic=output_directory, only=["temporal"])
    verdict = read_privacy_verdict(trained_copy / "report")
    assert (verdict["outcome"], "real rows" in verdict["reasons"][0]) == ("failed", True)
