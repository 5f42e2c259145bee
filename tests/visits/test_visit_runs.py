import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import rawmed
from rawmed import RawmedError
from rawmed.tables.manifest import Manifest
from tests.evaluation.browser import find_overflows
from tests.support import write_csv
from tests.visits.clinic import SECRET, SPEC, clinic, tiny_bart

SETTINGS = {
    "model.max_steps": 150,
    "model.width": 32,
    "model.batch_size": 32,
    "model.dropout": 0,
    "model.learning_rate": 0.01,
}
SETTINGS |= {
    "reports.max_steps": 100,
    "reports.learning_rate": 0.005,
    "reports.max_tokens": 60,
    "reports.batch_size": 6,
}
SETTINGS |= {"evaluate.max_epochs": 30, "generate.shard_stays": 150, "train.precision": "fp32"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("clinic"), clinic()
    backbone = tiny_bart(folder / "bart", [*tables["notes"].note, *["[NAME] [DATE] [ID]"] * 300])
    data = write_csv(folder / "data", tables, SPEC)
    rawmed.run(
        data / "spec.toml",
        data,
        folder / "run",
        300,
        workers=1,
        settings=SETTINGS | {"reports.backbone": str(backbone)},
    )
    return folder / "run"


def read(folder, name):
    return pd.read_parquet(folder / f"{name}.parquet")


def sets(codes):
    return codes.groupby(["person", "visit"]).code.agg(set)


def test_the_real_tables_hold_codes_as_spelt_and_scrubbed_paragraphs(run):
    codes, reports = (read(run / "private" / "real" / "train", name) for name in ("codes", "reports"))
    by_type = codes.groupby("type").code.agg(set)
    assert {"250.10", "311"} <= by_type["diagnosis"]
    assert (by_type["symptom"], by_type["medication"]) == (
        {"cough", "fatigue", "headache"},
        {"metformin", "albuterol", "lisinopril"},
    )
    assert (
        reports.query("paragraph == 'illness'").text.mode().item()
        == "Seen by [NAME] on [DATE], MRN [ID]. Denies fever."
    )
    ledger = json.loads((run / "private" / "cohort" / "ledger.json").read_text())
    assert ledger["rows"]["medication cells (3)"]["left_out"] == {"not in the mapping": ledger["stays"]["read"]}


def test_new_persons_keep_what_goes_together_within_and_across_visits(run):
    visits, codes = (read(run / "synthetic", name) for name in ("visits", "codes"))
    assert (visits.person.nunique(), 1.5 < len(visits) / 300 < 2.3, visits.visit.max()) == (300, True, 4)
    held = sets(codes)
    diabetic = held.map(lambda own: "250.10" in own)
    assert (diabetic == held.map(lambda own: "metformin" in own)).mean() > 0.9
    assert (diabetic == diabetic.groupby("person").transform("first"))[
        held.index.get_level_values("visit") > 1
    ].mean() > 0.85
    assert not codes.code.str.endswith(".7").any()
    summary = json.loads((run / "report" / "metrics.json").read_text())["summary"]
    assert (summary["unigram"] > 0.85, summary["lift"] > 0.8, summary["recommendation_f1"] > 0.5) == (True,) * 3
    assert (summary["protected_values"], summary["rouge_l"] > 50) == (0, True)


def test_reports_follow_their_codes_and_hold_nothing_private(run):
    reports = read(run / "synthetic", "reports")
    drugs = reports.query("paragraph == 'prescription'").set_index(["person", "visit"]).text
    coughs = sets(read(run / "synthetic", "codes")).map(lambda own: "albuterol" in own).reindex(drugs.index)
    assert (drugs.str.contains("Albuterol") == coughs).mean() > 0.8
    assert not reports.text.str.contains("Quillfeather|4455667|03/14").any()


def test_a_rare_phrase_or_code_fails_the_checks(run, tmp_path):
    leaky = shutil.copytree(run / "synthetic", tmp_path / "leaky")
    read(leaky, "reports")[:1].assign(text=SECRET.upper()).to_parquet(leaky / "reports.parquet")
    read(leaky, "codes").replace({"code": {"311": "900.7"}}).to_parquet(leaky / "codes.parquet")
    rawmed.evaluate(run, synthetic=leaky, only=["privacy"], out=tmp_path / "report")
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert [found["kind"] for found in metrics["protected_values"]] == ["rare code", "rare name or run of words"]
    assert metrics["verdicts"]["safe"]["outcome"] == "failed"


def test_report_starts_with_approval_summary_and_fits_on_paper(run, tmp_path):
    page_path = run / "report" / "index.html"
    summary = page_path.read_text().partition('id="evaluation"')[0]
    assert all(text in summary for text in ("each visit&#39;s codes", "clinical notes", "Frequency attack"))
    assert find_overflows(page_path, tmp_path, "A4") == []


def test_figures_of_two_persons_are_suppressed(run, tmp_path):
    """Two training persons have return visits, and the same two have medications."""
    copy = shutil.copytree(run, tmp_path / "run")
    directory = copy / "private" / "real" / "train"
    persons = read(directory, "visits").query("visit == 2").person[:2].tolist()
    for name in ("visits", "codes", "reports"):
        rows = read(directory, name)
        is_common = (rows.visit == 1) & (rows.get("type", "") != "medication")
        rows[is_common | rows.person.isin(persons)].to_parquet(directory / f"{name}.parquet", index=False)
    rawmed.evaluate(copy, only="fidelity,temporal,utility")
    summary = json.loads((copy / "report" / "metrics.json").read_text())["summary"]
    assert [summary[name] for name in ("sequential_bigram", "unigram_medication", "recommendation_f1")] == [None] * 3
    assert summary["unigram_diagnosis"] is not None
    assert '<td>medication</td><td class="number">too few persons' in (copy / "report" / "index.html").read_text()


@pytest.mark.parametrize("reports", [False, True])
def test_export_leaves_reports_out_unless_asked(reports, run, tmp_path):
    rawmed.export(run, tmp_path / "out", override=["inconclusive"], by="The owner", reports=reports)
    assert (tmp_path / "out" / "synthetic" / "reports.parquet").exists() == reports
    assert (
        "reports" in json.loads((tmp_path / "out" / "synthetic" / "manifest.json").read_text())["tables"]
    ) == reports


def test_given_visits_get_medications_or_a_next_visit(run, tmp_path):
    file = tmp_path / "given.csv"
    file.write_text(
        "Person;Visit;Type;Code\nb;10;Diagnosis;250.10\nb;9;diagnosis;250.10\nb;9;diagnosis;new\nb;9;medication;Albuterol\n"
    )
    filled = sets(rawmed.generate(run, medications_for=file, repeat=20, out=tmp_path / "a")["codes"].to_pandas())
    assert (len(filled), (filled[:, 1] == {"250.10", "new", "metformin"}).mean() > 0.6) == (40, True)
    tables = rawmed.generate(run, continue_from=file, repeat=20, out=tmp_path / "b")
    assert Manifest.read(tmp_path / "b").rates.counts["given_codes_unknown"] == 20  # "new", and not "Albuterol"
    continued = sets(tables["codes"].to_pandas())
    assert all(continued[:, 1] == {"250.10", "new", "Albuterol"})
    assert (len(tables["visits"]), set(tables["reports"]["visit"].to_pylist())) == (60, {3})
    file.write_text("person,visit,type,code\n1,1,procedure,x\n")
    with pytest.raises(RawmedError, match="not one of symptom, diagnosis, medication"):
        rawmed.generate(run, continue_from=file)


def test_a_mapping_mends_lost_zeros_but_keeps_codes_apart_that_differ_by_them(tmp_path):
    spec = SPEC.split("[notes]")[0] + '[[codes]]\ntype = "diagnosis"\ncolumns = ["first"]\n'
    spec += 'mapping = { file = "groups", key = "icd", value = "name" }'
    visits, cells = clinic(100)["visits"], {"0412": "infection", "412": "heart", "845": "gut", "00412": None}
    visits["first"] = [list(cells)[at % 4] for at in range(len(visits))]
    groups = pd.DataFrame({"icd": ["0412", "412", "00845"], "name": ["infection", "heart", "gut"]})
    data = write_csv(tmp_path / "data", {"visits": visits, "groups": groups}, spec)
    rawmed.prepare(data / "spec.toml", data, tmp_path / "run")
    codes = pd.concat(read(split, "codes") for split in (tmp_path / "run" / "private" / "real").iterdir())
    assert codes.code.value_counts().to_dict() == visits["first"].map(cells).value_counts().to_dict()


def test_a_source_with_only_diagnoses_works_and_says_that_it_has_no_notes(tmp_path, capfd):
    spec = SPEC.split("[notes]")[0] + '[[codes]]\ntype = "diagnosis"\ncolumns = ["first", "second"]'
    data = write_csv(tmp_path / "data", {"visits": clinic(100)["visits"]}, spec)
    tables = rawmed.run(data / "spec.toml", data, tmp_path / "run", 50, format="csv", settings={"model.max_steps": 10})
    assert (list(tables), set(tables["codes"]["type"].to_pylist())) == (["codes", "visits"], {"diagnosis"})
    assert "has no notes" in capfd.readouterr().err
    assert "has no notes" in (tmp_path / "run" / "report" / "index.html").read_text()


@pytest.mark.parametrize(
    ("preset", "folder", "visits"),
    [
        ("mimic-iv-visits", "mimic-iv-demo-2.2", 275),
        ("mimic-iii-visits", "mimic-iii-demo-1.4", 129),
        ("eicu-visits", "eicu-crd-demo-2.0.1", 2520),
        ("aci-bench", "aci-bench", 207),
    ],
)
def test_a_visit_preset_reads_its_public_data(preset, folder, visits, public_data, tmp_path):
    codes = rawmed.prepare(preset, public_data / folder, tmp_path / "run")["codes"]
    assert json.loads((tmp_path / "run" / "private" / "cohort" / "ledger.json").read_text())["stays"]["read"] == visits
    assert {"diagnosis", "medication"} <= set(codes["type"].to_pylist())


def test_two_ranks_and_the_cluster_path_take_a_visit_spec_to_a_report(run, tmp_path):
    data, spec = run.with_name("data"), run.with_name("data") / "spec.toml"
    short = {"model.max_steps": 10, "reports.max_steps": 4, "reports.max_tokens": 8}
    rawmed.prepare(spec, data, tmp_path, settings=SETTINGS | short | {"reports.backbone": str(run.with_name("bart"))})
    rawmed.train(tmp_path, stage="codec")
    step = os.environ | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "rawmed", "train", tmp_path]
    ranks = [subprocess.Popen(command, env=step | {"SLURM_PROCID": rank}) for rank in "01"]
    assert [rank.wait(180) for rank in ranks] == [0, 0]
    jobs = rawmed.submit(tmp_path, data, tmp_path, 60, local=True)["stage"].to_pylist()
    assert (jobs[0], jobs[-1]) == ("generate", "evaluate")
    assert read(tmp_path / "synthetic", "reports").person.nunique() > 50
    assert (tmp_path / "report" / "index.html").exists()
