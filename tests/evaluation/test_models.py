"""The metrics that fit models: good stays score like real ones, and spoilt ones do not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rawmed
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.evaluation.sample import Sample
from rawmed.evaluation.sides import VALUE
from rawmed.evaluation.tasks import task_labels
from rawmed.spec.tasks import Task
from tests.support import ward, write_csv


def figure(metrics, name, side="synthetic"):
    return metrics["figures"][name][side]["value"]


def shuffle(rows, *columns, within=None):
    """Deal some columns out again among the rows, or among those of one item."""
    order = rows.sample(frac=1, random_state=0)
    if within:
        rows, order = rows.sort_values(within, kind="stable"), order.sort_values(within, kind="stable")
    return rows.assign(**{column: order[column].to_numpy() for column in columns})


def test_independent_stays_score_like_real_ones(score, independent):
    metrics = score(independent)
    assert {"cde", "icde", "pcc", "ipcc", "time_gap", "event_count", "discriminator_auroc", "membership_auroc"} <= set(
        metrics["summary"]
    )
    assert metrics["summary"]["discriminator_auroc"] < 0.62
    assert metrics["summary"]["attribute_cde"] < 0.06
    assert metrics["tasks"]["attribute"]["mortality"]["synthetic"]["value"] > 0.65
    assert abs(metrics["summary"]["utility_gap"]) < 0.06
    assert figure(metrics, "utility_auroc", "real") > 0.7
    assert figure(metrics, "error_rate") == pytest.approx(figure(metrics, "error_rate", "real"), abs=6)
    assert (metrics["verdicts"]["real"]["outcome"], metrics["verdicts"]["safe"]["outcome"]) == ("good", "passed")
    pairs = {(pair["lab"], pair["direction"], pair["drug"]) for pair in metrics["cross_timing"]}
    assert ("labs: Potassium", "low", "medications: Potassium Chloride") in pairs
    assert metrics["summary"]["cross_timing"] < 0.06
    for name in ("cde", "time_gap", "discriminator_auroc", "membership_auroc"):
        assert set(metrics["figures"][name]) == {"synthetic", "held_out", "protected"}
        assert all(side["low"] <= side["value"] <= side["high"] for side in metrics["figures"][name].values())


def test_values_dealt_to_other_stays_fool_the_columns_but_not_the_models(score, independent):
    independent["labs"] = shuffle(independent["labs"], "value", "valuenum", "flag", within="itemid")
    metrics = score(independent, "fidelity,temporal,utility")
    assert metrics["summary"]["icde"] < 0.06
    assert metrics["summary"]["discriminator_auroc"] > 0.8
    assert metrics["giveaways"][0]["feature"].startswith("labs:")
    assert metrics["summary"]["utility_gap"] > 0.1
    assert metrics["summary"]["cross_timing"] > 0.1
    assert metrics["verdicts"]["useful"]["outcome"] == "poor"


def test_predictive_similarity_sees_broken_rows(score, independent):
    independent["labs"] = shuffle(independent["labs"], "valuenum")
    independent["labs"] = shuffle(independent["labs"][::-1], "unit")
    columns = score(independent, "fidelity")["predictive_similarity"]
    for name in ("labs.valuenum", "labs.unit"):
        assert columns[name]["synthetic"]["value"] > columns[name]["real"]["value"] + 30


def test_the_neural_metrics_learn_from_order_and_values(score, independent, simulated, tmp_path):
    settings = {"evaluate.max_stays": 500, "evaluate.max_epochs": 3}
    rawmed.prepare("simulated", simulated, tmp_path / "run", settings=settings)
    independent["labs"] = independent["labs"].assign(itemid=50812, value="1", valuenum=1.0)
    metrics = score(independent, "temporal,utility", against=tmp_path / "run", full=True)
    assert figure(metrics, "next_event_f1", "real") > figure(metrics, "next_event_f1") + 0.1
    assert figure(metrics, "text_utility_auroc", "real") > 0.55
    assert metrics["tasks"]["text_utility"]["sodium"]["synthetic"]["note"] == "too few labels"


def test_task_labels_by_hand(layout):
    rows = [
        (0, 400, "50804", 3.0),
        (0, 500, "50804", 1.2),
        (1, 360, "50804", 9.0),
        (2, 700, "50804", 1.3),
        (3, 700, "50804", 1.0),
    ]
    rows += [(stay, 0, "50801", 140.0) for stay in (0, 1, 2)]
    labs = pa.table(list(zip(*rows, strict=True)), [STAY, MINUTE, "itemid", VALUE])
    sample, layout = (
        Sample(layout.events[:1], [labs], np.arange(5), pa.table({})),
        layout.model_copy(update={"min_events": 1}),
    )

    def labels(**task):
        return task_labels(Task(table="labs", **task), sample, layout, {"labs": {"50804": "Creatinine"}}).tolist()

    assert labels(items=["creatinine"], edges=[1.2, 2]) == [0, -1, 1, -1, -1]
    assert labels(items=["50804"], edges=[1.2, 2], closed="left") == [1, -1, 1, -1, -1]
    assert labels(items=["creatinine"], edges=[1.2, 2], take="max") == [2, -1, 1, -1, -1]
    assert labels(contains=["CREAT"]) == [1, 0, 1, -1, -1]


@pytest.mark.parametrize(("stays", "scored"), [(60, False), (600, True)])
def test_tasks_are_derived_and_need_enough_labels(stays, scored, score, tmp_path):
    tables = ward(stays)
    tables["labs"]["value"] += pd.Series(np.random.default_rng(0).integers(0, 40, stays)).repeat(6).to_numpy()
    data = write_csv(tmp_path / "data", tables)
    rawmed.prepare(data / "spec.toml", data, tmp_path / "run")
    metrics = score(ward(stays, seed=1), "utility", against=tmp_path / "run")
    sodium = metrics["tasks"]["utility"]["labs: Sodium (tercile)"]["real"]
    assert (
        (sodium["value"] or 0) > 0.8
        if scored
        else sodium == {"value": None, "low": None, "high": None, "note": "too few labels"}
    )
    assert scored or metrics["verdicts"]["useful"]["outcome"] == "inconclusive"
