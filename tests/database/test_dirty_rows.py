import pandas as pd
import pytest

from rawmed import RawmedError
from rawmed.cohort import limits
from tests.support import SPEC, prepared, protected, ward, write_csv


def test_a_window_may_start_before_admission_and_every_row_is_counted(tmp_path):
    tables = ward()
    labs = tables["labs"]
    labs.loc[::6, "taken"] = (tables["stays"].admitted - pd.Timedelta("90min")).to_numpy()
    labs.loc[1::6, "taken"] = (tables["stays"].admitted - pd.Timedelta("3h")).to_numpy()
    tables["labs"] = pd.concat([labs, labs[2:5], labs[:2].assign(stay=1)])
    cohort = prepared(write_csv(tmp_path / "data", tables), window_start_hours=-2)
    assert cohort.ledger.rows["labs"].left_out == {
        "before the window": 60,
        "repeats another row": 3,
        "its stay is not in the cohort": 2,
    }
    assert protected(cohort)["__minute"].min() == -90


def test_a_date_counts_from_the_day_of_admission(tmp_path):
    tables = ward()
    tables["labs"]["taken"] = tables["stays"].admitted.dt.date.repeat(6).to_numpy()
    cohort = prepared(write_csv(tmp_path / "data", tables))
    assert (cohort.ledger.rows["labs"].kept, set(protected(cohort)["__minute"])) == (360, {0})


def test_a_whole_stay_reaches_no_further_than_enough_persons_do(tmp_path):
    tables = ward()
    tables["labs"].loc[:11:6, "taken"] += pd.Timedelta("400D")
    cohort = prepared(write_csv(tmp_path / "data", tables), window_hours="whole")
    assert (cohort.ledger.rows["labs"].kept, cohort.layout.window_minutes <= 700) == (360, True)


def test_zoned_and_plain_times_meet_only_in_a_stated_zone(tmp_path):
    tables = {name: rows[: len(rows) * 2 // 3] for name, rows in ward().items()}  # before the clocks change
    clean = protected(prepared(write_csv(tmp_path / "clean", tables)))
    tables["labs"]["taken"] = tables["labs"].taken.dt.tz_localize("Europe/Berlin").dt.tz_convert("UTC")
    data = write_csv(tmp_path / "data", tables)
    with pytest.raises(RawmedError, match=r"labs\.csv, column 'taken'.*reading\.time_zone"):
        prepared(data)
    pd.testing.assert_frame_equal(protected(prepared(data, reading__time_zone="Europe/Berlin")), clean)


def test_no_break_spaces_round_dates_and_numbers_do_no_harm(tmp_path):
    tables = ward()
    clean = protected(prepared(write_csv(tmp_path / "clean", tables)))
    for name in ("taken", "value"):
        tables["labs"][name] = "\xa0" + tables["labs"][name].astype(str) + "\xa0"
    pd.testing.assert_frame_equal(protected(prepared(write_csv(tmp_path / "data", tables))), clean)


def test_parts_with_other_columns_are_refused(tmp_path):
    data = write_csv(tmp_path / "data", ward() | {"labs_2": ward()["labs"].drop(columns="unit")})
    with pytest.raises(RawmedError, match=r"labs_2\.csv.*'unit'"):
        prepared(data)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("CELL_BYTES", 15, "bytes in one cell"),
        ("COLUMNS", 5, "7 columns"),
        ("LEARNT_COLUMNS", 3, "4 columns to learn"),
        ("CATEGORIES", 2, "3 categories"),
        ("PAIRS", 5, "possible pairs"),
        ("EVENTS_A_STAY", 5, "longest stay has 6 events"),
    ],
)
def test_input_past_a_limit_is_refused(limit, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(RawmedError, match=f"{message}.*the limit is {value}"):
        prepared(write_csv(tmp_path / "data", ward(), SPEC))
