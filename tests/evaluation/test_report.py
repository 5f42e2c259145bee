import html
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rawmed
from rawmed.cohort.store import Cohort
from rawmed.evaluation.report.distributions import safe_edges
from rawmed.spec.settings import Privacy
from tests.evaluation.browser import LAYOUTS, dump_dom, find_overflows
from tests.support import SPEC, ward, write_csv

SCRIPT = "<script>document.title='run'</script><img src=x>"


def test_the_page_opens_in_a_browser_and_needs_nothing_else(trained_copy, tmp_path):
    rawmed.evaluate(trained_copy)
    dom = dump_dom(trained_copy / "report" / "index.html", tmp_path / "profile")
    sections = [
        "approval",
        "verdict-real",
        "verdict-useful",
        "verdict-safe",
        "fidelity",
        "temporal",
        "utility",
        "privacy",
        "attacks",
        "timelines",
        "training",
        "account",
    ]
    assert [name for name in re.findall(r' id="([\w-]+)"', dom) if name in sections] == sections
    assert dom.count("<svg") > 20
    assert "Stay 1: its first" in dom
    assert not re.search(r"<script|<link|src=|https?:|\bnan\b", dom)


def test_approval_summary_comes_first_in_page_and_datasheet(trained_copy, tmp_path, capsys):
    rawmed.evaluate(trained_copy, only="privacy")
    terminal_output = capsys.readouterr().err
    rawmed.export(trained_copy, tmp_path / "package")
    metrics = json.loads((trained_copy / "report" / "metrics.json").read_text())
    page = html.unescape((trained_copy / "report" / "index.html").read_text()).partition('id="evaluation"')[0]
    datasheet = (tmp_path / "package" / "DATASHEET.md").read_text().replace("\\", "").partition("## Contents")[0]
    attack = next(attack for attack in metrics["attacks"] if attack["name"] == "frequency")
    attack_cells = [f"{attack['score']['value']:.3f}", f"{attack['threshold']:.3f}", f"{attack['tpr_at_1_fpr']:.1%}"]
    privacy = Cohort(trained_copy / "private" / "cohort").scale_privacy(Privacy())
    expected = ["Privacy checks: passed", "What was learned", "itemid, ", "What was withheld"]
    expected += ["medications.prescriber_id", f"fewer than {privacy.category_threshold} persons"]
    expected += [f"only if {privacy.number_threshold} persons"]
    expected += ["Which attacks ran", attack["title"], "What is not promised"]
    for text in (page, datasheet):
        positions = [text.index(phrase) for phrase in expected]
        assert positions == sorted(positions)
    for text in (page, datasheet, terminal_output):
        assert all(cell in text for cell in attack_cells)


def test_approval_summary_claims_no_rule_for_other_generators(score, copied):
    decision, learned, withheld, *_ = score(copied, "privacy")["approval_summary"]
    assert decision["statements"][0] == "Do not release these tables."
    assert ["cannot say" in text for text in learned["statements"] + withheld["statements"]] == [True, True]


def test_no_table_overflows_on_screen_or_paper(score, tmp_path):
    tables, long_name = ward(100), "W" * 120
    labs = tables.pop("labs").replace({"Sodium": long_name})
    for name, column_count in ((long_name.lower(), 12), ("labs", 18)):  # the widest matrix, and a list in its place
        tables[name] = labs.assign(**{f"{long_name}{index}": labs.value * 100.125 for index in range(column_count)})
    events = SPEC[SPEC.index("[events") :].replace("labs", long_name.lower())
    data = write_csv(tmp_path / "data", tables, f'name = "{long_name}"\n{SPEC}{events}')
    rawmed.prepare(data / "spec.toml", data, tmp_path / "run")
    page_path = score(tables, against=tmp_path / "run")["page"]
    assert all(text in page_path.read_text() for text in (">16</th>", "The pairs that differ most"))
    assert {name: find_overflows(page_path, tmp_path, name) for name in LAYOUTS} == {name: [] for name in LAYOUTS}


def test_cell_text_stays_text(score, tmp_path):
    tables = ward(100)
    tables["labs"] = (
        tables["labs"].replace({"Sodium": SCRIPT, "mg/dL": f'"{SCRIPT}'}).rename(columns={"code": "<b>code"})
    )
    data = write_csv(tmp_path / "data", tables)
    rawmed.prepare(data / "spec.toml", data, tmp_path / "run")
    dom = dump_dom(score(tables, against=tmp_path / "run")["page"], tmp_path / "profile")
    elements = re.sub(r'="[^"]*"', "", dom)
    assert "&lt;script&gt;" in dom
    assert not re.search("<script|<img|<b>code", elements)


def test_what_is_missing_or_constant_is_named_and_never_flatters(score, independent):
    labs = independent["labs"]
    independent["labs"] = labs.drop(columns="flag").assign(valuenum=1.0, unit=None, extra=1).query("itemid != 50801")
    independent["labs"].loc[independent["labs"].index[:3], "admission_id"] = -1
    independent["infusions"] = independent["infusions"][:0]
    del independent["medications"]
    metrics = score(independent)
    assert set(metrics["differences"]) == {
        "labs.extra is not in the real table.",
        "labs.flag is missing.",
        "The table medications is missing.",
        "3 rows of labs belong to no stay, and are not scored.",
    }
    columns = {
        f"{c['table']}.{c['column']}": (c["cde"]["synthetic"]["value"], c["icde"]["synthetic"]["value"])
        for c in metrics["columns"]
    }
    for name in ("labs.flag", "labs.unit", "medications.dose"):
        assert columns[name] == pytest.approx([np.sqrt(np.log(2))] * 2)
    assert columns["infusions.rate"] == (1, 1)
    assert columns["labs.valuenum"][1] > 0.8
    assert {"table": "labs", "item": "50801", "label": "Sodium", "distance": None} in metrics["items"]
    assert metrics["summary"]["pcc"] > 0.66
    assert metrics["tasks"]["utility"]["heparin"]["synthetic"]["note"] == "too few labels"
    assert [metrics["verdicts"][question]["outcome"] for question in ("real", "useful")] == ["poor", "poor"]


def test_stays_with_no_events_at_all_get_the_worst_scores(score, independent):
    summary = score({"stays": independent["stays"]})["summary"]
    assert [summary[name] for name in ("pcc", "time_gap", "event_count", "discriminator_auroc", "item_coverage")] == [
        1,
        1,
        1,
        1,
        0,
    ]


def test_counts_of_few_persons_are_not_shown(score, tmp_path):
    tables = ward(100)
    tables["labs"].loc[:16, "taken"] = None  # 17 rows, of three persons
    data = write_csv(tmp_path / "data", tables)
    rawmed.prepare(data / "spec.toml", data, tmp_path / "run")
    page = score(ward(100, seed=1), "temporal", against=tmp_path / "run")["page"].read_text()
    assert re.search(r"no time</td><td[^>]*>too few persons to show", page)


@given(st.lists(st.tuples(st.floats(-2, 12), st.integers(0, 15)), max_size=80))
def test_every_bin_holds_enough_persons(observations):
    values, persons = np.array(observations).reshape(-1, 2).T
    edges = safe_edges(np.arange(11.0), values, persons.astype(int), 5)
    assert (len(edges) > 0) == (len(set(persons)) >= 5)
    bins = np.searchsorted(edges[1:-1], values, side="right")
    assert all(len(set(persons[bins == index])) >= 5 for index in range(len(edges) - 1))
