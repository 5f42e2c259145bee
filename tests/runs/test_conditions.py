import json
import shutil

import pandas as pd
import pytest

import rawmed
from rawmed import RawmedError
from tests.support import cli, write_csv


def frames(tables):
    return {name: rows.to_pandas() for name, rows in tables.items()}


def test_attributes_are_generated_with_ages_capped(either):
    real, stays = (pd.read_parquet(either / folder / "stays.parquet") for folder in ("private/real/train", "synthetic"))
    assert real.age.max() > 90 >= stays.age.max()
    assert stays.age.mean() == pytest.approx(real.age.mean(), abs=4)
    assert (set(stays.sex), set(stays.unit), set(stays.died)) == (set(real.sex), set(real.unit), {0, 1})
    assert stays.outtime.isna().all()


def test_every_stay_meets_the_conditions(either):
    stays = rawmed.generate(either, 40, where=["AGE>=65", "sex = f", "unit != MICU"])["stays"].to_pandas()
    assert len(stays) == len(stays.query("age >= 65 and sex == 'F' and unit != 'MICU'")) == 40
    assert stays.age.nunique() > 5
    assert json.loads((either / "synthetic" / "manifest.json").read_text())["where"][0] == "AGE>=65"


def test_events_follow_the_attributes(trained_copy):
    def lactate(died):
        return (
            rawmed.generate(trained_copy, 300, where=f"died={died}")["labs"]
            .to_pandas()
            .query("itemid == 50811")
            .valuenum.mean()
        )

    assert lactate(1) > 1.15 * lactate(0)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (["agee>=65"], "not a stay attribute. Did you mean 'age'"),
        (["age>old"], "needs a number"),
        (["age"], "not a comparison"),
        (["age>70", "age<60"], "No training stay"),
        (["unit=NICU"], "No training stay"),
        (["age=90", "died=1", "unit=CCU"], "Too few"),
    ],
)
def test_a_condition_that_cannot_be_served_is_refused(where, message, trained_copy):
    with pytest.raises(RawmedError, match=message):
        rawmed.generate(trained_copy, 5, where=where)


def test_a_table_of_attributes_is_kept_and_completed(either, tmp_path):
    (tmp_path / "wanted.csv").write_text("Our wanted stays\n\nAge;SEX\n30;F\n\n99;\n")
    before = (either / "synthetic" / "stays.parquet").read_bytes()
    result = cli("generate", either, "--attributes", tmp_path / "wanted.csv", "--repeat", 3)
    assert "Do not share" in result.stderr
    folder = either / "private" / "conditional"
    stays = pd.read_parquet(folder / "stays.parquet")
    assert (stays.age.tolist(), stays.sex.tolist()[:3]) == ([30] * 3 + [99] * 3, ["F"] * 3)
    assert stays[["sex", "unit", "died"]].notna().all(axis=None)
    assert json.loads((folder / "manifest.json").read_text())["contains_real_rows"]
    assert (folder / "CONTAINS_REAL_ROWS.md").exists()
    assert (either / "synthetic" / "stays.parquet").read_bytes() == before


@pytest.fixture
def beginnings(simulated, tmp_path):
    stays = pd.read_parquet(simulated / "stays.parquet")[:3]
    labs = pd.read_parquet(simulated / "labs.parquet")[:1].merge(
        stays[["admission_id", "intime"]].iloc[[0, 0, 2]].rename(columns={"admission_id": "owner"}), how="cross"
    )
    labs = labs.assign(
        admission_id=labs.owner, charttime=labs.intime + pd.to_timedelta([30, 300, 100], "min"), value="given"
    )
    labs["itemid"] = [50801, 77, 50802]
    return write_csv(tmp_path / "beginnings", {"stays": stays, "labs": labs.drop(columns=["owner", "intime"])})


def test_given_first_events_are_continued_several_times(either, beginnings):
    tables = frames(rawmed.generate(either, continue_from=beginnings, repeat=4))
    labs = tables["labs"].merge(tables["stays"], on="admission_id")
    labs["minute"] = (labs.charttime - labs.intime).dt.total_seconds() / 60
    given, drawn = labs.query("value == 'given'"), labs.query("value != 'given'")
    assert given.groupby("stay_id").minute.agg(list).to_dict() == {
        stay: [30, 300] if stay < 5 else [100] for stay in (1, 2, 3, 4, 9, 10, 11, 12)
    }
    assert (given.itemid == 77).sum() == 4
    assert drawn.query("stay_id <= 4").minute.min() >= 300
    assert drawn.query("stay_id >= 9").groupby("stay_id").valuenum.sum().nunique() > 1
    assert tables["stays"].age.tolist() == pd.read_csv(beginnings / "stays.csv").age.repeat(4).tolist()
    assert labs.lab_id.is_unique


def test_real_rows_never_reach_the_shareable_folder(trained_copy, beginnings, tmp_path):
    with pytest.raises(RawmedError, match="hold real rows"):
        rawmed.generate(trained_copy, continue_from=beginnings, out=trained_copy / "synthetic")
    rawmed.generate(trained_copy, continue_from=beginnings, out=tmp_path / "out")
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0
    shutil.rmtree(trained_copy / "synthetic")
    (tmp_path / "out").rename(trained_copy / "synthetic")
    rawmed.evaluate(trained_copy, only="temporal")
    with pytest.raises(RawmedError, match="cannot be exported"):
        rawmed.export(trained_copy, tmp_path / "package", override=["not-run"], by="owner")


def test_given_rows_that_do_not_fit_are_refused_and_not_dropped(trained_copy, beginnings, tmp_path):
    labs = pd.read_csv(beginnings / "labs.csv")
    labs.assign(admission_id=[1, *labs.admission_id[1:]]).to_csv(beginnings / "labs.csv", index=False)
    with pytest.raises(RawmedError, match="1 its stay is not in"):
        rawmed.generate(trained_copy, continue_from=beginnings)
    for text, message in (("agee\n5", "Did you mean 'age'"), ("age\nold", "column 'age'"), ("age\n", "no rows")):
        (tmp_path / "wanted.csv").write_text(text)
        with pytest.raises(RawmedError, match=message):
            rawmed.generate(trained_copy, attributes=tmp_path / "wanted.csv")
