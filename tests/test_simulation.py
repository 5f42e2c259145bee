import numpy as np
import pytest

import rawmed
from rawmed.simulation.icu import simulate_tables


@pytest.fixture(scope="module")
def tables():
    return {name: rows.to_pandas() for name, rows in simulate_tables(0, 3000, seed=0).items()}


def test_severity_links_labs_drugs_and_death(tables):
    stays = tables["stays"].set_index("stay_id")
    lactate = tables["labs"].query("itemid == 50811").groupby("admission_id").valuenum.mean()
    stays["lactate"] = np.log(stays.admission_id.map(lactate))
    stays["pressor"] = stays.index.isin(tables["infusions"].query("drug == 'Norepinephrine'").stay_id)
    assert stays[["lactate", "pressor", "died"]].corr().lactate.min() > 0.25


def test_it_is_as_untidy_as_real_tables(tables):
    labs = tables["labs"]
    assert labs.duplicated(["admission_id", "charttime"]).mean() > 0.5
    assert {"<0.01", "HEMOLYZED", "140"} <= set(labs.value)
    assert 0 < labs.valuenum.isna().mean() < 0.1
    assert tables["stays"].person_id.duplicated().any()
    assert labs.lab_id.is_unique


def test_the_seed_decides_the_cohort():
    first, again, other = (simulate_tables(0, 50, seed)["labs"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not set(first["admission_id"].to_pylist()) & set(other["admission_id"].to_pylist())


def test_it_is_labelled_and_overwrites_nothing_else(simulated, tmp_path):
    assert "No real person" in (simulated / "SIMULATED.txt").read_text()
    (tmp_path / "stays.parquet").write_text("mine")
    with pytest.raises(rawmed.RawmedError, match="left alone"):
        rawmed.simulate(tmp_path, 10)
    assert (tmp_path / "stays.parquet").read_text() == "mine"
