import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawmed
from rawmed.codecs.events import EVENT, DecodedEvents
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.cohort.store import Cohort
from rawmed.tables.copies import CopyFilter
from rawmed.tables.postprocess import postprocess
from rawmed.tables.writers import write_table
from tests.support import SPEC, TINY, ward, write_csv


def read(folder):
    return {file.stem: pd.read_parquet(file) for file in folder.glob("*.parquet")}


def test_the_tables_have_the_sources_schema_with_fresh_keys_and_dates(either):
    for real in (either / "private" / "real" / "train").iterdir():
        ours, theirs = pq.read_schema(either / "synthetic" / real.name), pq.read_schema(real)
        assert (ours.names, ours.types) == (theirs.names, theirs.types)
    tables = read(either / "synthetic")
    stays, labs = tables["stays"], tables["labs"]
    assert stays.stay_id.tolist() == list(range(1, 201))
    assert stays.intime.min().year >= 2250
    assert labs.lab_id.is_unique
    timed = labs.merge(stays, on="admission_id", how="left")
    assert (timed.charttime - timed.intime).between(pd.Timedelta(0), pd.Timedelta("12h")).all()
    assert tables["infusions"].offset.between(0, 720).all()
    assert tables["medications"].prescriber_id.isna().all()
    assert set(labs.itemid) == set(tables["lab_items"].itemid)


def test_the_model_has_learnt_the_cohort(either):
    real, synthetic = (read(either / folder)["labs"] for folder in ("private/real/train", "synthetic"))
    medians = pd.concat([labs.groupby("itemid").valuenum.median() for labs in (real, synthetic)], axis=1).loc[
        50801:50811
    ]
    assert np.allclose(medians.iloc[:, 1], medians.iloc[:, 0], rtol=0.3)
    assert set(zip(synthetic.itemid, synthetic.unit, strict=True)) <= {
        *zip(real.itemid, real.unit, strict=True),
        (-999999, np.nan),
    }


def test_the_manifest_accounts_for_every_column(trained_latent):
    manifest = json.loads((trained_latent / "synthetic" / "manifest.json").read_text())
    assert manifest["simulated_source"]
    for name, rows in read(trained_latent / "synthetic").items():
        assert (list(manifest["tables"][name]["columns"]), manifest["tables"][name]["rows"]) == (list(rows), len(rows))
    assert manifest["tables"]["medications"]["columns"]["prescriber_id"]["treatment"] == "null"
    assert 0.5 < manifest["rates"]["valid_at_first_draw"] < 1


def test_workers_and_format_do_not_change_the_stays(trained_copy, tmp_path):
    settings = {"generate.shard_stays": 20}
    one = dict(rawmed.generate(trained_copy, 50, workers=1, seed=3, settings=settings))
    other_seed = dict(rawmed.generate(trained_copy, 50, workers=1, seed=4))
    two = rawmed.generate(trained_copy, 50, workers=2, seed=3, format="csv", out=tmp_path / "csv")
    assert len(one["stays"]) == 50
    assert dict(two) == one != other_seed


@pytest.mark.parametrize(
    "settings",
    [
        {"codec.depth": 1},
        {"time.tokenization": False},
        {"time.separation": False, "cohort.min_events": 1},
        {"generate.schema_decoding": False, "generate.redraws": 0, "codec.max_steps": 300},
        {
            "size": "paper",
            "codec.latent_width": 8,
            "codec.length": 16,
            "codec.learning_rate": 0.01,
            "model.feed_forward": 64,
        },
    ],
    ids=["no-rq", "no-time-tokenization", "no-time-separation", "papers-postprocessing", "papers-recipe"],
)
def test_the_papers_variants_run(settings, tmp_path):
    data = write_csv(tmp_path / "data", ward(150))
    rawmed.prepare(
        data / "spec.toml",
        data,
        tmp_path / "run",
        settings=TINY | {"method": "latent", "privacy.filter_copies": False} | settings,
    )
    tables = rawmed.generate(tmp_path / "run", 20)
    labs = tables["labs"].to_pandas().merge(tables["stays"].to_pandas())
    assert labs.stay.nunique() == 20
    assert labs.groupby("stay").taken.is_monotonic_increasing.all()
    assert (labs.taken - labs.admitted).max() <= pd.Timedelta("12h")
    assert labs[labs.test == "Sodium"].value.between(136, 144).all()


@pytest.mark.parametrize("method", ["direct", "latent"])
def test_parquet_types_come_back(method, tmp_path):
    tables = ward(100)
    labs = pa.Table.from_pandas(
        tables["labs"].assign(urgent=True, dose=Decimal("1.50"), small=np.float32(0.1), level=np.int8(3))
    )
    data = write_csv(tmp_path / "data", {"stays": tables["stays"]}, SPEC)
    pq.write_table(labs, data / "labs.parquet")
    rawmed.prepare(
        data / "spec.toml", data, tmp_path / "run", settings=TINY | {"method": method, "privacy.filter_copies": False}
    )
    row = rawmed.generate(tmp_path / "run", 5)["labs"].select(["urgent", "dose", "small", "level"])[:1]
    assert row.equals(labs.select(row.column_names)[:1].replace_schema_metadata())


def test_a_copy_of_a_training_stay_is_rejected(trained):
    cohort = Cohort(trained / "private" / "cohort")
    train, valid = ([cohort.events(split, table) for table in cohort.layout.events] for split in ("train", "valid"))
    copies = CopyFilter(cohort)
    assert len(copies.copies(train)) == cohort.ledger.splits["train"].stays
    assert len(copies.copies(valid)) == 0


def test_a_stay_ends_at_its_first_step_back_in_time(trained):
    layout = Cohort(trained / "private" / "cohort").layout
    stays, minutes = np.array([0, 0, 0, 0, 1, 1, 2, 2, 3, 3]), np.array([0, 30, 20, 40, 50, 10, 0, 0, 0, 0.0])
    verdicts = np.array([1, 0, 0, 0, 0, 0, 0, 0, 0, 2], np.int8)
    accepted = postprocess(
        DecodedEvents([pa.table({EVENT: range(10), MINUTE: minutes})], verdicts), stays, np.arange(4), layout, None, 2
    )
    assert accepted.events[0].to_pydict() == {MINUTE: [0, 30, 0, 0], STAY: [0, 0, 2, 2]}
    assert (accepted.counts["events_repaired"], accepted.counts["stays_too_short"]) == (1, 1)


def test_csv_cells_never_become_formulas(tmp_path):
    harmless, formulas = (
        ["-5", "+", "++", "-polys", "1-2", "-1e-5", "<0.1"],
        ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0", " =A1"],
    )
    table = pa.table({"cell": harmless + formulas})
    write_table(tmp_path / "t.csv", table.schema, [table])
    assert pd.read_csv(tmp_path / "t.csv").cell.tolist() == harmless + [f"'{cell}" for cell in formulas]


def test_columns_may_have_the_names_that_our_own_queries_use(tmp_path):
    names = "rowid rows item cell text number link place events source tie safe rule low high start src map before"
    tables = {
        name: rows.assign(**{word: "a" for word in names.split() if word not in rows}) for name, rows in ward().items()
    }
    data = write_csv(tmp_path / "data", {"stays": tables["stays"]})
    pd.concat([tables["labs"], tables["labs"][:6]]).to_parquet(data / "labs.parquet", index=False)
    settings = TINY | {"privacy.filter_copies": False, "model.max_steps": 5}
    labs = rawmed.run(data / "spec.toml", data, tmp_path / "run", 20, settings=settings)["labs"].to_pandas()
    assert (labs[names.split()] == "a").all(axis=None)
