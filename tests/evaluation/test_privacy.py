import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rawmed
from rawmed.tables.facts import Facts, Neighbours
from tests.support import SPEC, cli, training_stays, ward, write_csv


def test_independent_stays_set_off_no_check(score, independent):
    metrics = score(independent, "privacy")
    summary = metrics["summary"]
    assert [summary[name] for name in ("membership_auroc", "membership_accuracy")] == pytest.approx(
        [0.5, 0.5], abs=0.05
    )
    assert [summary["attribute_advantage"], summary["stay_attribute_advantage"]] == pytest.approx([0, 0], abs=0.05)
    assert [summary[name] for name in ("exact_copies", "near_copies", "protected_values")] == [0, 0, 0]
    assert metrics["verdicts"]["safe"]["outcome"] == "passed"


def test_a_generator_that_copies_is_caught_by_every_attack(score, copied):
    metrics = score(copied, "privacy")
    summary = metrics["summary"]
    assert min(summary["membership_auroc"], summary["membership_accuracy"]) > 0.95
    assert min(summary["attribute_advantage"], summary["stay_attribute_advantage"]) > 0.2
    assert summary["exact_copies"] > 500
    assert metrics["verdicts"]["safe"]["outcome"] == "failed"
    assert "None is shown" in metrics["page"].read_text()


def stay_of(rows):
    return rows.get("stay_id", rows.get("admission_id"))


def test_a_generator_that_keeps_half_of_each_stay_is_caught_by_membership(score, copied):
    halved = {name: rows if name == "stays" else rows.sample(frac=0.5, random_state=0) for name, rows in copied.items()}
    metrics = score(halved, "privacy")
    assert metrics["summary"]["membership_auroc"] > 0.9
    assert metrics["verdicts"]["safe"]["outcome"] == "failed"


def test_one_blurred_copy_among_honest_stays_is_found(score, independent, copied):
    stay = copied["labs"].admission_id.value_counts().index[10]
    copied["labs"].loc[copied["labs"].index[copied["labs"].admission_id == stay][:2], "valuenum"] += 0.123
    tables = {
        name: pd.concat([rows[stay_of(rows) != stay], copied[name][stay_of(copied[name]) == stay]])
        for name, rows in independent.items()
    }
    metrics = score(tables, "privacy")
    assert (metrics["summary"]["exact_copies"], metrics["summary"]["near_copies"]) == (0, 1)
    assert metrics["verdicts"]["safe"]["outcome"] == "failed"


def test_a_failure_is_loud_in_the_terminal(run, release, copied, tmp_path):
    result = cli("evaluate", run, "--synthetic", release(copied), "--only", "privacy", "--out", tmp_path / "report")
    assert "PRIVACY CHECKS FAILED" in result.stderr


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("planted"), ward(100)
    labs = tables["labs"]
    row = labs.index[labs.stay == training_stays(folder, tables)[0]][0]
    labs.loc[row, ["unit", "value"]] = ["Zyxwell units", 98765]
    labs.loc[row + 1, "test"] = "Quaxotoxin"
    data = write_csv(folder / "data", tables)
    rawmed.prepare(data / "spec.toml", data, folder / "run")
    return folder / "run"


def first_cell(table, column, value):
    def plant(tables):
        tables[table].loc[0, column] = value

    return plant


def real_dates(tables):
    tables["stays"]["admitted"] = ward(100)["stays"].admitted


LEAKS = {
    "nothing": (lambda tables: None, []),
    "rare text": (first_cell("labs", "unit", "Zyxwell units"), [("labs.unit", "rare category")]),
    "rare item": (first_cell("labs", "test", "Quaxotoxin"), [("labs.test", "rare category")]),
    "rare text elsewhere": (first_cell("labs", "code", "Zyxwell units"), [("labs.code", "rare category")]),
    "extreme": (first_cell("labs", "value", 98765), [("labs.value", "extreme value")]),
    "person": (first_cell("stays", "person", "P00017"), [("stays.person", "identifier")]),
    "row id": (first_cell("labs", "row", 9_000_123), [("labs.row", "identifier")]),
    "dates": (real_dates, [("stays.admitted", "real date")]),
    "extra column": (first_cell("labs", "remark", "Quaxotoxin"), [("labs, extra column 1", "rare text or identifier")]),
    "phone number": (first_cell("labs", "unit", "ring 0161 496 0753"), [("labs.unit", "identifier")]),
    "name in an extra column": (first_cell("labs", "by", "Dr Vantongeren"), [("labs, extra column 1", "identifier")]),
    "extra table": (
        lambda tables: tables.update(key=pd.DataFrame({"was": [7_000_003]})),
        [("key, extra column 1", "rare text or identifier")],
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_the_scan_finds_a_protected_value_and_does_not_repeat_it(leak, planted, score):
    tables, later = ward(100, seed=1), pd.Timedelta(days=9000)
    stays, labs = tables["stays"], tables["labs"]
    tables["stays"] = stays.assign(
        stay=stays.index + 1, person=(stays.index + 1).astype(str), admitted=stays.admitted + later
    )
    tables["labs"] = labs.assign(row=labs.index + 1, stay=labs.stay - 6_999_999, taken=labs.taken + later)
    plant, expected = LEAKS[leak]
    plant(tables)
    metrics = score(tables, "privacy,fidelity" if "rare" in leak else "privacy", against=planted)
    assert [(found["place"], found["kind"]) for found in metrics["protected_values"]] == expected
    assert metrics["verdicts"]["safe"]["outcome"] == ("failed" if expected else "inconclusive")
    shared = metrics["page"].read_text() + metrics["page"].with_name("metrics.json").read_text()
    assert not any(value in shared for value in ("Zyxwell", "Quaxotoxin", "P00017", ">98765", "9.876e+04"))


sets = st.lists(st.sets(st.sampled_from("abcdefgh"), min_size=1), min_size=1, max_size=20)


@given(known=sets, asked=sets)
def test_nearest_stays_agree_with_python_sets(known, asked):
    def facts(stays):
        pairs = [(stay, fact) for stay, held in enumerate(stays) for fact in sorted(held) * 2]
        return Facts(np.array([stay for stay, _ in pairs]), pa.chunked_array([[fact for _, fact in pairs]]))

    neighbours = Neighbours(facts(known))
    assert neighbours.nearest(facts(asked)).scores == pytest.approx(
        [max(len(a & k) / len(a | k) for k in known) for a in asked]
    )


def test_scan_finds_dictionary_identifiers_and_old_ages(tmp_path, score):
    tables = ward(100)
    tables["stays"]["Alter"] = 20 + tables["stays"].index % 79
    labels = pd.DataFrame({"test": ["Sodium", "pH, arterial", "Glucose"], "label": ["Na", "pH", "Glc"]})
    tables["tests"] = labels.assign(contact=["i.w@example.org", None, None])
    spec = SPEC.replace("[events", 'attributes = ["Alter"]\n[events')
    spec += 'dictionary = { file = "tests", label = "label" }'
    data = write_csv(tmp_path / "source", tables, spec)
    rawmed.prepare(data / "spec.toml", data, tmp_path / "source-run")
    findings = score(tables, "privacy", against=tmp_path / "source-run")["protected_values"]
    assert {("tests.contact", "identifier", 1), ("stays.Alter", "age over 89", 8)} <= {
        (finding["place"], finding["kind"], finding["cells"]) for finding in findings
    }
