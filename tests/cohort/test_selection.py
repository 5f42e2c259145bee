import pandas as pd
import pytest

import rawmed
from rawmed.cohort.layout import MINUTE, SPLITS
from tests.support import SPEC, prepared, protected, ward, write_csv


def real(cohort, table):
    return pd.concat(
        pd.read_parquet(cohort.folder.parent / "real" / s / f"{table}.parquet").assign(split=s) for s in SPLITS
    )


def test_every_row_left_out_is_counted_by_reason(tmp_path):
    tables = ward()
    stays, labs = tables["stays"], tables["labs"].astype({"stay": "Int64"})
    start = stays.admitted[0]
    labs.loc[0:4, "taken"] = [
        start - pd.Timedelta("1min"),
        start,
        start + pd.Timedelta("12h"),
        start + pd.Timedelta("721min"),
        None,
    ]
    labs.loc[6, "stay"], labs.loc[7, "stay"] = None, 1
    labs = labs.drop(range(12, 16))
    stays.loc[3, "person"] = None
    cohort = prepared(write_csv(tmp_path / "data", {"stays": stays, "labs": labs}), cohort__min_events=3)
    assert cohort.ledger.stays.left_out == {"no person id": 1, "fewer than 3 events": 1}
    assert cohort.ledger.rows["labs"].left_out == {
        "before the window": 1,
        "after the window": 1,
        "no time": 1,
        "no link to a stay": 1,
        "its stay is not in the cohort": 7,
        "its stay has fewer than 3 events": 2,
    }
    assert cohort.ledger.rows["labs"].persons["its stay is not in the cohort"] == 2
    assert (cohort.ledger.rows["labs"].read, cohort.ledger.rows["labs"].kept) == (len(labs), len(real(cohort, "labs")))


def test_the_cohort_rule_picks_the_first_stay_among_those_that_qualify(tmp_path):
    tables = ward()
    stays = tables["stays"].assign(visit=range(60), age="50", hours=24, unit="MICU")
    stays.loc[0:2, ["visit", "hours"]] = [[0, 11], [0, 12], [0, 30]]
    stays.loc[3:5, "age"] = ["17", "> 89", None]
    stays.loc[6, "unit"] = "NICU"
    spec = SPEC.replace(
        "[events", 'admission = "visit"\nend = "hours"\ntime_unit = "hours"\nage = { column = "age" }\n[events'
    )
    spec += '[cohort]\nmin_age = 18\ncovers_window = true\nfirst_stay_by = "admitted"\nwhere = ["unit != \'NICU\'"]'
    cohort = prepared(write_csv(tmp_path / "data", tables | {"stays": stays}, spec))
    assert set(stays.stay) - set(real(cohort, "stays").stay) == set(stays.stay[[0, 2, 3, 5, 6]])
    assert sorted(cohort.ledger.stays.left_out.values()) == [1] * 5


def test_a_row_linked_by_person_goes_to_the_stay_it_falls_in(tmp_path):
    tables = ward()
    tables["stays"].loc[1, "person"] = tables["stays"].person[0]
    by_stay = prepared(write_csv(tmp_path / "stay", tables))
    tables["labs"] = tables["labs"].merge(tables["stays"][["stay", "person"]]).drop(columns="stay")
    by_person = prepared(write_csv(tmp_path / "person", tables, SPEC + 'link = "person"'))
    for split in SPLITS:
        pd.testing.assert_frame_equal(protected(by_person, split=split), protected(by_stay, split=split))


@pytest.mark.parametrize("hours", [0.5, 6, 24])
def test_any_window(hours, simulated, tmp_path):
    settings = {"window_hours": hours, "cohort.min_events": 1}
    offsets = rawmed.prepare("simulated", simulated, tmp_path / "run", settings=settings)["infusions"][
        "offset"
    ].to_numpy()
    assert offsets.max() == min(hours * 60, offsets.max()) > min(hours * 60, 720) * 0.9


def test_a_table_with_no_time_belongs_to_its_stay(tmp_path):
    tables = ward()
    tables["history"] = pd.DataFrame({"stay": tables["stays"].stay, "condition": "asthma"})
    cohort = prepared(write_csv(tmp_path / "data", tables, SPEC + '[events.history]\nitem = "condition"'))
    assert cohort.ledger.rows["history"].kept == 60
    assert protected(cohort, "history")[MINUTE].isna().all()


def test_splits_are_by_person_and_follow_the_seed(tmp_path):
    tables = ward(200)
    tables["stays"]["person"] = [f"P{n // 2}" for n in range(200)]
    first, second = (real(prepared(write_csv(tmp_path / str(seed), tables), seed=seed), "stays") for seed in (0, 1))
    assert first.groupby("person").split.nunique().max() == 1
    assert first.split.value_counts().to_dict() == {"train": 160, "valid": 20, "test": 20}
    assert set(first.query("split == 'test'").stay) != set(second.query("split == 'test'").stay)
