import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from rawmed.cohort.layout import Column, Layout, Role, Table
from rawmed.evaluation.distances import distances
from rawmed.evaluation.figures import auroc, group_weights
from rawmed.evaluation.predictive import smape
from tests.evaluation import oracle
from tests.evaluation.direct import figures


def values(found):
    return {name: figure.value for name, figure in found.items()}


@pytest.fixture
def against_real(run, layout, release):
    return lambda tables, parts=None: figures(run / "private" / "real" / "train", release(tables), layout, parts)


def test_every_statistic_agrees_with_the_oracle(run, layout, release, independent):
    independent["labs"] = independent["labs"].query("itemid != 50803")
    real, other = run / "private" / "real" / "train", release(independent)
    expected, found = oracle.figures(real, other, layout), values(figures(real, other, layout))
    assert len(expected) == 11
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_sharding_changes_no_figure_and_no_interval(against_real, independent):
    whole, sharded = against_real(independent, 1), against_real(independent, 7)
    for name, figure in whole.items():
        assert sharded[name].model_dump() == pytest.approx(figure.model_dump(), abs=1e-7)


def test_a_hand_worked_case(release):
    def column(name, role, sql_type="BIGINT", **more):
        return Column(name=name, role=role, sql_type=sql_type, **more)

    key = column("stay", Role.STAY_KEY)
    cells = [
        column("item", Role.GENERATED, "VARCHAR"),
        column("x", Role.GENERATED, "DOUBLE", kind="number", scored_as_number=True),
    ]
    events = Table(
        name="events",
        columns=[key, column("t", Role.TIME), *cells],
        item="item",
        time_unit="minutes",
        link="stay",
        link_to="stay",
    )
    layout = Layout(
        stays=Table(name="stays", columns=[key]),
        stay_id="stay",
        person="stay",
        events=[events],
        window_minutes=60,
        min_events=1,
    )
    stays = pd.DataFrame({"stay": [1, 2]})
    real = pd.DataFrame({"stay": [1, 1, 2, 2], "t": [0, 10, 0, 20], "item": list("aabb"), "x": [1.0, 1, 3, 3]})
    other = pd.DataFrame({"stay": [1, 1, 1, 1], "t": [0, 5, 10, 20], "item": list("aaaa"), "x": [1, 3, 3, None]})
    found = values(figures(*(release({"stays": stays, "events": rows}) for rows in (real, other)), layout))
    item_distance = math.sqrt((0.5 * math.log(2 / 3) + 0.5 * math.log(2) + math.log(4 / 3)) / 2)
    assert found == pytest.approx(
        {
            "cde": (item_distance + (1 / 2 - 1 / 3)) / 2,
            "icde": 2 / 3,  # item a alone
            "icde_strict": (2 / 3 + 1) / 2,
            "pcc": 2 / 4,  # the correlation ratio falls from 1 to 0, in two of four cells
            "ipcc": None,
            "null_rate_gap": (0 + 1 / 4) / 2,
            "item_coverage": 1 / 2,
            "feature_count": 2,
            "time_gap": 1 / 2,  # 10 and 20 against 10 and 10
            "time_gap_with_ties": 1 / 2,
            "absolute_time": 0,
            "event_count": 1 / 2,  # 2 and 2 against 4 and 0
        }
    )


def shuffled(rows, column):
    return rows.assign(**{column: rows[column].sample(frac=1, random_state=0).to_numpy()})


def test_planted_faults_move_the_right_figures(against_real, independent):
    clean, labs = values(against_real(independent)), independent["labs"]

    mixed = values(against_real(independent | {"labs": shuffled(labs, "valuenum")}))
    assert mixed["cde"] == pytest.approx(clean["cde"])
    assert min(mixed[name] - clean[name] for name in ("icde", "pcc", "ipcc")) > 0.01

    origins = labs.charttime.dt.floor("D")
    retimed = values(
        against_real(
            independent
            | {"labs": labs.assign(charttime=origins + shuffled(labs.assign(t=labs.charttime - origins), "t").t)}
        )
    )
    assert retimed["absolute_time"] == pytest.approx(clean["absolute_time"])
    assert min(retimed[name] - clean[name] for name in ("time_gap", "time_gap_with_ties")) > 0.1

    dropped = values(against_real(independent | {"labs": labs.query("itemid > 50802")}))
    assert dropped["item_coverage"] < clean["item_coverage"] - 0.05
    assert min(dropped[name] - clean[name] for name in ("cde", "icde_strict", "event_count")) > 0.01
    assert dropped["feature_count"] < clean["feature_count"]


def test_intervals_hold_the_estimate_and_narrow_with_more_stays(against_real, independent):
    few = {name: rows[rows.get("stay_id", rows.get("admission_id")) <= 60] for name, rows in independent.items()}
    small, large = (against_real(tables)["absolute_time"] for tables in (few, independent))
    assert small.low < small.value < small.high
    assert large.high - large.low < 0.6 * (small.high - small.low)


cells = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6)), min_size=1, max_size=30)


@pytest.mark.filterwarnings("ignore:divide by zero")  # in the p-value, which is not used
@given(real=cells, other=cells, numeric=st.booleans())
def test_distances_by_item_agree_with_scipy(real, other, numeric):
    real, other = (pd.DataFrame(rows, columns=["item", "a"]).assign(group=0, n=1.0) for rows in (real, other))
    found = distances(*map(pa.Table.from_pandas, (real, other)), numeric, group_weights(0), ["c", "a", "b"])[:, 0]
    expected = [oracle.distance(real.a[real.item == item], other.a[other.item == item], numeric) for item in "cab"]
    assert np.where(np.isfinite(found), found, np.nan) == pytest.approx(expected, abs=1e-7, nan_ok=True)


@given(*[st.lists(st.integers(0, 5), min_size=1)] * 2)
def test_auroc_agrees_with_scipy(positives, negatives):
    scores, positive = np.array(positives + negatives), np.arange(len(positives + negatives)) < len(positives)
    expected = mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)
    assert auroc(scores, positive, np.ones((len(scores), 1)))[0] == pytest.approx(expected)


def test_smape():
    assert smape(np.array([0, 1, 2, -1.0]), np.array([0, 3, 2, 1.0])).tolist() == [0, 100, 0, 200]
