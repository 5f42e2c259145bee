"""`init` and then `run`, with no edit, on a small hospital."""

import json
import shutil

import duckdb
import meds
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rawmed
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.cohort.store import Cohort
from tests.database.hospital import hospital, written
from tests.support import TINY

SETTINGS = TINY | {
    "generate.shard_stays": 70,
    "model.context": 32,
    "model.max_steps": 120,
    "model.calibration_rounds": 1,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    rawmed.init(written(folder / "data"), folder / "spec.toml", settings=SETTINGS)
    rawmed.run(folder / "spec.toml", folder / "data", folder / "run", 140, workers=1)
    return folder / "run"


@pytest.fixture(scope="module")
def db(run):
    db = duckdb.connect()
    for file in (run / "synthetic").glob("*.parquet"):
        db.execute(f"CREATE VIEW {file.stem} AS FROM '{file}'")
    return db


def one(db, query):
    return db.execute(query).fetchall()[0]


def test_init_finds_the_structure(run):
    spec = rawmed.load_spec(run.with_name("spec.toml"))
    stays, events = spec.stays, spec.events
    assert (stays.file, stays.id, stays.person, stays.start, stays.end) == (
        "icustays",
        "stay_id",
        "patient_id",
        "intime",
        "outtime",
    )
    assert (stays.admitted, stays.discharged) == ("admittime", "dischtime")
    assert [parent.file for parent in stays.parents] == ["admissions", "patients"]
    assert set(stays.attributes) == {"outtime", "admittime", "dischtime", "sex", "birth_date"}
    assert {name: (own.link, own.time, own.time_unit, own.item) for name, own in events.items()} == {
        "labs": ("admission_id", "taken_at", None, "itemid"),
        "infusions": (None, "starttime", None, "drug"),
        "checks": (None, "checked_at", None, "outcome"),
        "diagnoses": ("admission_id", None, None, "icd_code"),
        "procedures": ("admission_id", "chartdate", None, "procedure_name"),
        "vitals": (None, "hours_since_start", "hours", None),
    }
    assert (events["labs"].groups, events["labs"].exclude) == (["specimen_id"], ["reader"])
    assert (events["infusions"].keys, events["checks"].references) == (["order_id"], {"order_id": "infusions"})
    with pytest.raises(rawmed.RawmedError, match="may hold your edits"):
        rawmed.init(run.with_name("data"), run.with_name("spec.toml"))


def test_no_model_sees_events_past_a_capped_end(run):
    cohort = Cohort(run / "private" / "cohort")
    stays, vitals = (cohort.events("train", cohort.layout.table(name)).to_pandas() for name in ("icustays", "vitals"))
    ends = stays.set_index(STAY).outtime.astype(float)
    assert (ends == ends.max()).sum() >= 5
    assert (vitals[MINUTE] <= vitals[STAY].map(ends)).all()


def test_the_tables_load_with_their_types_and_keys(run, db):
    references = {
        "patient_id": "patients (patient_id)",
        "admission_id": "admissions (admission_id)",
        "stay_id": "icustays (stay_id)",
        "itemid": "d_labitems (itemid)",
        "order_id": "infusions (order_id)",
    }
    keys = {name: column for column, other in references.items() for name in [other.split()[0]]}
    keys |= {"d_icd": "icd_code, icd_version", "labs": "lab_id", "diagnoses": "admission_id, seq_num"}
    keys |= {
        "vitals": "stay_id, hours_since_start",
        "checks": "stay_id, checked_at, outcome",
        "procedures": "admission_id, chartdate, procedure_name",
    }
    db.execute("CREATE SCHEMA loaded")
    for name, key in keys.items():
        real = run.with_name("data") / f"{name}.csv"
        types = {column: kind for column, kind, *_ in db.execute(f"DESCRIBE FROM '{real}'").fetchall()}
        assert types == {column: kind for column, kind, *_ in db.execute(f"DESCRIBE {name}").fetchall()}
        rules = [
            f"FOREIGN KEY ({own}) REFERENCES loaded.{references[own]}"
            for own in types
            if own in references and own != key
        ]
        rules += ["FOREIGN KEY (icd_code, icd_version) REFERENCES loaded.d_icd (icd_code, icd_version)"] * (
            name == "diagnoses"
        )
        db.execute(
            f"CREATE TABLE loaded.{name} ({', '.join([*map(' '.join, types.items()), f'PRIMARY KEY ({key})', *rules])})"
        )
        assert one(db, f"INSERT INTO loaded.{name} FROM {name}")[0] > 0
    assert one(db, "SELECT list(label ORDER BY label) FROM d_labitems") == (["Creatinine", "Sodium"],)
    assert one(db, "SELECT count(*) > 0 FROM diagnoses WHERE icd_code = '[rare]'") == (True,)


@pytest.mark.parametrize(
    "truth",
    [
        "bool_and(abs(los * 1440 - date_diff('minute', intime, outtime)) < 1) FROM icustays",
        "bool_and(admittime <= intime AND outtime <= dischtime) FROM icustays JOIN admissions USING (admission_id)",
        "max(date_diff('day', birth_date, intime)) <= 90.01 * 365.25 FROM icustays JOIN patients USING (patient_id)",
        "bool_and(date_diff('minute', taken_at, stored_at) BETWEEN 20 AND 60) FROM labs",
        "avg((taken_at < intime)::INT) BETWEEN 0.05 AND 0.4 FROM labs JOIN icustays USING (admission_id)",
        "bool_and(starttime BETWEEN intime AND outtime) FROM infusions JOIN icustays USING (stay_id)",
        "bool_and(endtime > starttime) FROM infusions",
        "max(abs(amount - rate * date_diff('minute', starttime, endtime) / if(drug = 'Saline', 60, 1000)))"
        " < 1e-5 FROM infusions",
        "count(*) / count(DISTINCT specimen_id) > 1.5 FROM labs",
        "bool_and(times = 1) FROM (SELECT count(DISTINCT (admission_id, taken_at)) AS times FROM labs "
        "GROUP BY specimen_id)",
        "bool_and(checks.stay_id = infusions.stay_id) FROM checks JOIN infusions USING (order_id)",
        "avg((chartdate = intime::DATE)::INT) > 0.8 FROM procedures JOIN icustays USING (admission_id)",
        "abs(avg((resp IS NULL)::INT) - 0.2) < 0.06 AND count(hr) = count(*) FROM vitals",
        "count(full_name) + count(phone) = 0 AND count(DISTINCT sex) = 2 FROM patients",
        "count(reader) = 0 FROM labs",
    ],
)
def test_what_holds_in_the_real_tables_holds_in_the_synthetic_ones(truth, db):
    assert one(db, f"SELECT {truth}") == (True,)


def test_the_report_and_the_manifest_cover_it_all(run):
    metrics = json.loads((run / "report" / "metrics.json").read_text())
    assert (metrics["differences"], metrics["protected_values"]) == ([], [])
    tables = json.loads((run / "synthetic" / "manifest.json").read_text())["tables"]
    treatments = [
        tables[table]["columns"][name]["treatment"]
        for table, name in (("icustays", "los"), ("infusions", "amount"), ("patients", "phone"))
    ]
    assert treatments == ["derived", "derived", "null"]


def test_event_counts_match_the_real_stays(run, tmp_path):
    rawmed.generate(run, 700, out=tmp_path / "out", workers=1)  # with the run's 140 stays, noise alone reaches 0.15
    rawmed.evaluate(run, synthetic=tmp_path / "out", only="temporal", out=tmp_path / "report")
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["summary"]["event_count"] < 0.12


def test_a_derived_length_and_a_parents_column_can_be_asked_for(run, tmp_path):
    tables = rawmed.generate(run, 30, where=["los>1.5", "sex=F"], out=tmp_path / "out")
    assert (min(tables["icustays"]["los"].to_pylist()) > 1.5, set(tables["patients"]["sex"].to_pylist())) == (
        True,
        {"F"},
    )
    (tmp_path / "wanted.csv").write_text("los,sex\n1.25,M\n")
    tables = rawmed.generate(run, attributes=tmp_path / "wanted.csv", repeat=2, out=tmp_path / "given")
    assert (tables["icustays"]["los"].to_pylist(), tables["patients"]["sex"].to_pylist()) == ([1.25] * 2, ["M"] * 2)


def checked_meds(root):
    shards = [pq.read_table(file) for file in sorted((root / meds.data_subdirectory).glob("*.parquet"))]
    codes, splits = (pq.read_table(root / path) for path in (meds.code_metadata_filepath, meds.subject_splits_filepath))
    for schema, tables in (
        (meds.DataSchema, shards),
        (meds.CodeMetadataSchema, [codes]),
        (meds.SubjectSplitSchema, [splits]),
    ):
        for table in tables:
            schema.validate(table)
    meds.DatasetMetadataSchema.validate(json.loads((root / meds.dataset_metadata_filepath).read_text()))
    rows = pd.concat([shard.to_pandas().assign(shard=at) for at, shard in enumerate(shards)], ignore_index=True)
    assert rows.groupby("subject_id").shard.nunique().max() == 1
    assert rows.sort_values(
        ["shard", "subject_id", "time"], na_position="first", kind="stable"
    ).index.is_monotonic_increasing
    assert set(rows.code) <= set(codes["code"].to_pylist())
    assert set(rows.subject_id) == set(splits["subject_id"].to_pylist())
    return rows, codes.to_pandas().set_index("code")


def test_meds_goes_out_and_comes_in_again(run, tmp_path):
    tables = rawmed.generate(run, 140, format="meds", out=tmp_path / "meds")
    rows, codes = checked_meds(tmp_path / "meds")
    creatinine = tables["labs"].to_pandas().query("itemid == 50912").value
    assert sorted(rows.query("code == 'LABS//50912'").numeric_value) == pytest.approx(sorted(creatinine))
    assert (codes.description["LABS//50912"], (rows.code == "MEDS_BIRTH").sum()) == ("Creatinine", 140)

    shutil.rmtree(tmp_path / "meds" / "tables")
    spec = rawmed.init(tmp_path / "meds", tmp_path / "spec.toml", settings=TINY | {"model.max_steps": 20})
    rawmed.prepare(spec, tmp_path / "meds", tmp_path / "again")
    rawmed.generate(tmp_path / "again", 40, format="meds")
    again, _ = checked_meds(tmp_path / "again" / "synthetic")
    assert {"MEDS_BIRTH", "LABS//50912", "PATIENTS//sex//F"} <= set(again.code) <= {*rows.code, "[rare]"}
    assert again[again.code.str.startswith("PATIENTS//sex")].time.isna().all()
    figures = rawmed.evaluate(tmp_path / "again", only=["temporal"]).to_pandas()
    assert figures.query("metric == 'event_count' and side == 'synthetic'").value.item() < 0.3


def test_stays_with_parents_are_continued(run, tmp_path):
    given = {name: hospital()[name] for name in ("patients", "admissions", "icustays", "labs")}
    hours = given["labs"].merge(given["icustays"]).eval("(taken_at - intime).dt.total_seconds() / 3600")
    given["labs"] = given["labs"][hours.between(-2, 5).to_numpy()]
    tables = rawmed.generate(run, continue_from=written(tmp_path / "given", given), out=tmp_path / "out", workers=1)
    assert len(tables["patients"]) == len(tables["icustays"]) == len(given["icustays"])
    assert len(tables["labs"]) > len(given["labs"]) > 0


def test_the_papers_method_takes_whole_stays_and_second_times(run, tmp_path):
    settings = {"method": "latent", "codec.max_steps": 400}
    tables = rawmed.run(run.with_name("spec.toml"), run.with_name("data"), tmp_path, 30, workers=1, settings=settings)
    labs = tables["labs"].to_pandas().dropna(subset="stored_at")
    assert (len(tables["diagnoses"]) > 0, len(labs) > 0, (labs.stored_at > labs.taken_at).all()) == (True, True, True)
