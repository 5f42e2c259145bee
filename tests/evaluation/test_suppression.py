"""No statistic in the report rests on fewer than `privacy.min_persons` real persons."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rawmed
from rawmed.cohort.ledger import Tally
from rawmed.evaluation.cross_timing import LAG_SHARES, compute_curve
from rawmed.evaluation.report.attrition import format_attrition
from rawmed.evaluation.report.distributions import compute_real_fractions
from rawmed.evaluation.suppression import SUPPRESSED_NOTE, round_outward, select_suppressed
from tests.support import SPEC, ward, write_csv


def evaluate_release(root, tables, release, spec=SPEC, settings=None, only=None):
    """Returns metrics.json and the page of `release`, scored against the source `tables`."""
    data = write_csv(root / "data", tables, spec)
    rawmed.prepare(data / "spec.toml", data, root / "run", settings=settings)
    rawmed.evaluate(root / "run", synthetic=write_csv(root / "release", release), only=only)
    report = root / "run" / "report"
    return json.loads((report / "metrics.json").read_text()), (report / "index.html").read_text()


def get_training_stays(root, tables, spec=SPEC):
    data = write_csv(root / "split", tables, spec)
    return sorted(rawmed.prepare(data / "spec.toml", data, root / "split-run")["stays"]["stay"].to_pylist())


@pytest.fixture(scope="module")
def sparse_report(tmp_path_factory):
    """A cohort of 100 persons with one small group behind each kind of statistic."""
    root, tables, random = tmp_path_factory.mktemp("sparse"), ward(100), np.random.default_rng(0)
    training_stays, labs = get_training_stays(root, tables), tables["labs"]
    held_out_stays = sorted(set(labs.stay) - set(training_stays))

    def fill_numbers(stays):
        return np.where(labs.stay.isin(stays), random.uniform(300, 900, len(labs)).round(2), np.nan)

    labs["early"] = fill_numbers(training_stays[:40] + held_out_stays[:2])
    labs["late"] = fill_numbers(training_stays[38:] + held_out_stays)  # two persons have both
    labs["site"] = np.where(labs.stay == training_stays[0], None, "arm")
    labs["dose"] = np.where(labs.stay.isin(training_stays[:1]), "437.1", "as needed")
    labs.loc[labs.stay.isin(training_stays[1:50]), "dose"] = random.uniform(300, 900, 49 * 6).round(1).astype(str)
    return *evaluate_release(root, tables, tables, only="fidelity"), labs


def get_column(metrics, name):
    return next(column for column in metrics["columns"] if column["column"] == name)


def test_correlation_of_two_persons_is_suppressed_with_one_other(sparse_report):
    matrix = sparse_report[0]["correlations"]["labs"]
    gaps = pd.DataFrame(matrix["gaps"], matrix["columns"], matrix["columns"])
    assert gaps.isna().loc["early", "late"]
    assert gaps.isna().sum(axis=None) == 2 * 2


def test_null_rate_of_one_person_is_suppressed_with_one_other(sparse_report):
    columns = [column["column"] for column in sparse_report[0]["columns"] if column["real_null_rate"] is None]
    assert "site" in columns
    assert len(columns) == 2


def test_column_distance_of_two_held_out_persons_is_suppressed(sparse_report):
    column = get_column(sparse_report[0], "early")
    for metric in ("cde", "icde"):
        assert column[metric]["held_out"]["note"] == SUPPRESSED_NOTE
        assert column[metric]["synthetic"]["value"] is not None


def test_page_shows_no_exact_value_of_one_person(sparse_report):
    _, page, labs = sparse_report
    shown_numbers = {float(text) for text in re.findall(r">(\d{3}\.\d+)<", page)}
    assert "labs.early" in page.partition("The caps on numbers")[2]
    values = pd.concat([labs.early, labs.late, pd.to_numeric(labs.dose, errors="coerce")]).dropna()
    assert not shown_numbers & {*values, *values.round(1)}


def test_statistics_of_column_that_varies_in_two_persons_are_suppressed(tmp_path):
    """Against a constant synthetic column, they would give those persons' row count and mean value."""
    tables = ward(100)
    labs, stays = tables["labs"], get_training_stays(tmp_path, tables)[:2]
    release = {"stays": tables["stays"], "labs": labs.assign(positive=0)}
    labs["positive"] = labs.stay.isin(stays).astype(int)
    metrics, _ = evaluate_release(tmp_path, tables, release, only="fidelity")
    matrix = metrics["correlations"]["labs"]
    assert set(matrix["gaps"][matrix["columns"].index("positive")]) == {None}
    assert get_column(metrics, "positive")["cde"]["synthetic"]["note"] == SUPPRESSED_NOTE
    assert metrics["summary"]["cde"] > 0


def test_item_distance_ignores_column_of_one_person(tmp_path):
    tables = ward(100)
    labs, stay = tables["labs"], get_training_stays(tmp_path, tables)[0]
    labs["extra"] = np.where(labs.test == "Glucose", 5.0, np.nan)
    release = {"stays": tables["stays"], "labs": labs.assign(extra=5.0)}
    distances = []
    for value in (5.0, 6.0):
        labs.loc[(labs.stay == stay) & (labs.test == "Sodium"), "extra"] = value
        metrics, _ = evaluate_release(tmp_path / str(value), tables, release, only="fidelity")
        distances.append(next(item["distance"] for item in metrics["items"] if item["item"] == "Sodium"))
    assert distances[0] == distances[1]


def test_figures_of_few_held_out_persons_with_many_stays_are_suppressed(tmp_path):
    """The held-out split has 80 stays, which is enough for every model, but of 8 persons."""
    tables = ward(400)
    tables["stays"]["person"] = np.arange(400) % 40
    settings = {"privacy.min_persons": 9, "cohort.min_events": 1}
    metrics, page = evaluate_release(tmp_path, tables, ward(400, seed=1), settings=settings)
    assert metrics["held_out_persons"] == metrics["stays"]["held_out"] == 0
    assert metrics["summary"]["cde"] is not None
    figures = [sides["held_out"] for sides in metrics["figures"].values() if "held_out" in sides]
    figures += [column["cde"]["held_out"] for column in metrics["columns"]]
    figures += [attack["score"] for attack in metrics["attacks"]]
    figures += [sides["real"] for sides in metrics["tasks"]["utility"].values()]
    figures += [metrics["figures"][name]["synthetic"] for name in ("smape", "utility_auroc", "membership_auroc")]
    assert {figure["value"] for figure in figures} == {None}
    assert {attack["non_member_count"] for attack in metrics["attacks"]} == {0}
    assert "fewer than 9" in page


def test_time_gaps_of_two_persons_are_suppressed(tmp_path):
    tables = ward(100)
    labs, stays = tables["labs"], get_training_stays(tmp_path, tables)[:2]
    labs["taken"] = labs.taken.where(labs.stay.isin(stays), labs.groupby("stay").taken.transform("min"))
    summary = evaluate_release(tmp_path, tables, ward(100, seed=1), only="temporal")[0]["summary"]
    assert summary["time_gap"] is None
    assert summary["time_gap_with_ties"] > 0


@given(st.lists(st.integers(0, 12), max_size=8))
def test_suppressed_cells_cannot_be_recovered_from_total(person_counts):
    counts = np.array(person_counts, int)
    mask = select_suppressed(counts, 5)
    assert all(count == 0 or count >= 5 for count in counts[~mask])
    assert not mask.any() or counts[mask].max() >= 5 or not counts[~mask].any()
    assert (counts[mask] >= 5).sum() <= (counts[mask] < 5).any()


@given(st.lists(st.tuples(st.floats(0, 30), st.integers(0, 20)), min_size=1, max_size=80))
def test_response_curve_steps_hold_enough_persons(observations):
    waits, persons = np.array(observations).T
    curve = compute_curve(waits, persons.astype(int), 48, 3)
    lags = [48 * fraction for fraction, value in zip(LAG_SHARES, curve, strict=True) if value is not None]
    step_indices = np.searchsorted(lags, waits)
    assert not lags or all(len(set(persons[step_indices == index])) >= 3 for index in step_indices)
    assert [value for value in curve if value is not None] == [np.mean(waits <= lag) for lag in lags]


def test_category_fractions_do_not_reveal_remainder():
    cells = pa.chunked_array([["a"] * 6 + ["b"] * 12 + ["c"] * 2])
    assert compute_real_fractions(cells, np.arange(20), ["a", "b", "c"], 5) == {"a": 1 / 3, "b": 2 / 3, "c": None}
    assert compute_real_fractions(cells, np.arange(20), ["b"], 5) == {"b": 0.6}


def test_attrition_counts_are_rounded_beside_suppressed_count():
    tally = Tally(read=1300, left_out={"late": 49, "no time": 17}, persons={"kept": 90, "late": 7, "no time": 3})
    assert format_attrition(tally, 3) == {"kept": "1,234", "late": "49", "no time": "17"}
    assert format_attrition(tally, 5) == {"kept": "about 1,200", "late": "about 50", "no time": SUPPRESSED_NOTE}


@pytest.mark.parametrize(
    ("bounds", "expected"), [((7.12, 7.53), (7.1, 7.55)), ((123, 157), (120, 160)), ((-437.1, -437.1), (-450, -400))]
)
def test_round_outward(bounds, expected):
    assert round_outward(*bounds) == pytest.approx(expected)
