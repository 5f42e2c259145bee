import numpy as np
import pandas as pd
import pytest

from rawmed.cohort.layout import MINUTE, STAY, Role
from rawmed.spec.settings import Privacy
from tests.support import SPEC, prepared, protected, training_stays, ward, write_csv

THRESHOLDS = {"privacy__min_persons_per_category": 5, "privacy__min_persons_per_number": 10}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    return training_stays(tmp_path_factory.mktemp("split"), ward())


def prepare_with_rows(tmp_path, *additions, spec=SPEC, settings=THRESHOLDS):
    """The lab tables, with one more row in each of some stays: (stays, cells)."""
    tables = ward()
    first = tables["labs"].drop_duplicates("stay").set_index("stay")
    extra = [first.loc[stays].reset_index().assign(**cells) for stays, cells in additions]
    tables["labs"] = pd.concat([tables["labs"], *extra]).assign(row=lambda rows: 9_000_000 + np.arange(len(rows)))
    return prepared(write_csv(tmp_path / "data", tables, spec), **settings)


def test_thresholds_count_persons_instead_of_rows(train, tmp_path):
    cohort = prepare_with_rows(tmp_path, (train[:4] * 2, {"test": "Rare"}), (train[4:9] * 2, {"test": "Shared"}))
    rows = protected(cohort)
    assert (rows.test == "Shared").sum() == 10
    assert "Rare" not in set(rows.test)
    suppressed = rows[rows.test == "[rare]"]
    assert len(suppressed) == 8
    assert suppressed[["value", "unit", "code"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("person_count", "expected"), [(20, (8, 20)), (80, (26, 40)), (250, (16, 40)), (5000, (8, 20))]
)
def test_thresholds_rise_for_small_cohorts(person_count, expected):
    privacy = Privacy().scale_to_cohort(person_count)
    assert (privacy.category_threshold, privacy.number_threshold) == expected


def test_default_threshold_suppresses_item_of_15_in_48_persons(train, tmp_path):
    additions = (train[:15], {"test": "Rare"}), (train[15:31], {"test": "Shared"})
    items = set(protected(prepare_with_rows(tmp_path, *additions, settings={})).test)
    assert items == {"Sodium", "pH, arterial", "Glucose", "Shared", "[rare]"}


def test_held_out_persons_do_not_count(train, tmp_path):
    held_out = sorted(set(ward()["stays"].stay) - set(train))
    cohort = prepare_with_rows(tmp_path, (train[:4] + held_out, {"unit": "odd"}), (train[10:15], {}))
    assert all("odd" not in set(protected(cohort, split=split).unit) for split in ("train", "valid", "test"))


def test_category_rare_with_its_item_becomes_null(train, tmp_path):
    rows = protected(prepare_with_rows(tmp_path, (train[:2], {"unit": "mg/dL"}), (train[10:15], {})))
    assert rows[rows.test == "Sodium"].unit.fillna("null").value_counts().to_dict() == {"mmol/L": 101, "null": 2}


@pytest.mark.parametrize("format_number", [float, lambda number: f"{number}.0"])
def test_numbers_are_capped_per_item_in_numeric_and_text_columns(format_number, train, tmp_path):
    numbers = [190, 180, 170, 160, 150, 148]
    extremes = [([stay], {"value": format_number(number)}) for stay, number in zip(train, numbers, strict=False)]
    text = [(train[10:15], {"value": "<1"})] if format_number is not float else []
    rows = protected(prepare_with_rows(tmp_path, *extremes, *text))
    numbers = pd.to_numeric(rows.value, errors="coerce")
    assert sorted(numbers[rows.test == "Sodium"].dropna())[-6:] == [148, 150, 150, 150, 150, 150]
    assert numbers[rows.test == "pH, arterial"].max() == 7.44


def test_distant_outliers_become_null_instead_of_normal(train, tmp_path):
    rows = protected(prepare_with_rows(tmp_path, (train[:6], {"value": 9000.0 + np.arange(6)})))
    assert rows[rows.value.isna()].test.to_list() == ["Sodium"] * 6


def test_rare_number_in_category_column_becomes_null(train, tmp_path):
    additions = (
        (train[:20], {"unit": (44_000_013 + 1_000_003 * np.arange(20)).astype(str)}),
        (train[20:23], {"unit": "3"}),
    )
    rows = protected(prepare_with_rows(tmp_path, *additions, (train[30:40], {"unit": "2"})))
    assert set(rows[rows.test == "Sodium"].unit.dropna()) == {"mmol/L", "2"}


@pytest.mark.parametrize("text", ["seen 2019-03-04", "4/3/2019", "on 4 March 2019", "Mar 4th, 2019"])
def test_common_cell_with_date_becomes_null(text, train, tmp_path):
    rows = protected(prepare_with_rows(tmp_path, (train, {"unit": text})))
    assert rows[rows.test == "Sodium"].unit.fillna("null").value_counts().to_dict() == {"mmol/L": 96, "null": 48}


@pytest.mark.parametrize("declaration", ["", "coarsen = { test = 3 }"])
def test_rare_codes_become_their_parent_and_lose_their_measurement(declaration, train, tmp_path):
    codes = ["I21.0", "I21.1", "I21.2", "I21.3", "I21.4", "Q99.9"]
    rows = protected(prepare_with_rows(tmp_path, (train[:6], {"test": codes}), spec=SPEC + declaration))
    assert rows[rows.value.isna()].test.value_counts().to_dict() == {"I21": 5, "[rare]": 1}


def test_generalization_does_not_keep_part_of_a_name(train, tmp_path):
    names = [f"Margaret {surname}" for surname in ("Smith", "Jones", "Taylor", "Brown", "Wilson", "Evans")]
    items = protected(prepare_with_rows(tmp_path, (train[:6], {"test": names}))).test
    assert set(items) == {"Sodium", "pH, arterial", "Glucose", "[rare]"}


def test_integer_item_gets_integer_marker(train, tmp_path):
    tables = ward()
    tables["labs"]["test"] = np.where(tables["labs"].stay == train[0], 77, 51)
    assert set(protected(prepared(write_csv(tmp_path / "data", tables))).test) == {"51", "-999999"}


@pytest.mark.parametrize("declaration", ["", 'categorical = ["died"]\n'])
@pytest.mark.parametrize("codes", [(0, 1), (1, 2)])
def test_rare_binary_outcome_becomes_null(codes, declaration, train, tmp_path):
    tables = ward()
    tables["stays"]["died"] = np.where(tables["stays"].stay.isin(train[:3]), codes[1], codes[0])
    spec = SPEC.replace("[events", f'attributes = ["died"]\n{declaration}[events')
    rows = protected(prepared(write_csv(tmp_path / "data", tables, spec)), "stays")
    assert rows.died.fillna("null").value_counts().to_dict() == {str(codes[0]): 45, "null": 3}


def test_age_in_days_is_capped_at_90_years(tmp_path):
    tables = ward()
    tables["stays"]["age_days"] = np.linspace(20_000, 38_000, 60).astype(int)
    spec = SPEC.replace("[events", 'attributes = ["age_days"]\n[events')
    ages = protected(prepared(write_csv(tmp_path / "data", tables, spec)), "stays").age_days.astype(int)
    assert ages.max() == 32_872
    assert ages.min() > 20_000


@pytest.mark.parametrize("first_minutes", [0, np.arange(60).repeat(6)])
def test_time_off_the_sampling_grid_is_rounded(first_minutes, train, tmp_path):
    tables = ward()
    labs, admitted = tables["labs"], tables["stays"].admitted.repeat(6).to_numpy()
    minutes = first_minutes + np.tile(np.arange(6) * 120, 60)
    minutes[labs.index[labs.stay == train[0]][2:]] += 37
    labs["taken"] = admitted + pd.to_timedelta(minutes, "min")
    cohort = prepared(write_csv(tmp_path / "data", tables))
    assert set(protected(cohort).groupby(STAY)[MINUTE].diff().dropna()) == {120}
    assert [(e.cells, e.persons) for e in cohort.ledger.protection if e.rule == "rounded time"] == [(4, 1)]


def test_stay_lengths_are_capped_and_counted(train, tmp_path):
    cohort = prepare_with_rows(tmp_path, (train[:1] * 30, {}), (train[1:5] * 2, {}))
    assert protected(cohort).groupby(STAY).size().max() == cohort.layout.max_events == 8
    assert (cohort.ledger.stays_cut, cohort.ledger.events_cut) == (1, 28)


def test_identifiers_and_dates_stay_out_even_if_the_spec_forgets_them(tmp_path):
    tables = ward()
    labs = tables["labs"]
    unsafe = {"nurse_id": "N1", "orderid": 5, "MRN": "A1", "chart": 1234567, "stored": labs.taken, "born": 19500101}
    tables["labs"] = labs.assign(fluid="blood", age=np.where(labs.index % 2, 97, 40), **unsafe)
    cohort = prepared(write_csv(tmp_path / "data", tables))
    assert {column.name for column in cohort.layout.table("labs").columns if column.role == Role.NULL} == set(unsafe)
    assert set(protected(cohort).age) == {"40", "90"}
