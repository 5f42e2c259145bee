"""MIMIC-IV's demo, from `init` to a database with its keys enforced."""

import duckdb
import pytest

import rawmed
from tests.support import TINY

# Each table's primary key, in an order in which they can be loaded.
KEYS = {
    "patients": "subject_id",
    "admissions": "hadm_id",
    "icustays": "stay_id",
    "d_labitems": "itemid",
    "d_items": "itemid",
    "d_icd_diagnoses": "icd_code, icd_version",
    "d_icd_procedures": "icd_code, icd_version",
    "diagnoses_icd": "hadm_id, seq_num, icd_code, icd_version",
    "procedures_icd": "hadm_id, seq_num, icd_code, icd_version",
    "poe": "poe_id",
    "pharmacy": "pharmacy_id",
    "emar": "emar_id",
    "labevents": "labevent_id",
    "microbiologyevents": "microevent_id",
    "transfers": "transfer_id",
    "services": "hadm_id, transfertime, curr_service",
    "inputevents": "orderid, itemid",
    "procedureevents": "orderid",
    "outputevents": "stay_id, charttime, itemid",
    "datetimeevents": "stay_id, itemid, charttime",
    "ingredientevents": None,
    "prescriptions": None,
    "drgcodes": None,
    "omr": None,
}
OWNERS = {
    "subject_id": "patients",
    "hadm_id": "admissions",
    "stay_id": "icustays",
    "poe_id": "poe",
    "pharmacy_id": "pharmacy",
}
DICTIONARIES = {"labevents": "d_labitems", "diagnoses_icd": "d_icd_diagnoses", "procedures_icd": "d_icd_procedures"}
DICTIONARIES |= {f"{kind}events": "d_items" for kind in ("input", "output", "procedure", "datetime", "ingredient")}
QUERIES = {
    "first creatinine": """
        SELECT median(first) FROM (
            SELECT stay_id, label, arg_min(valuenum, charttime) AS first
            FROM icustays JOIN labevents USING (hadm_id) JOIN d_labitems USING (itemid)
            WHERE label = 'Creatinine' AND charttime >= intime GROUP BY ALL)""",
    "heparin by sex": """
        SELECT min(share) FROM (
            SELECT count(DISTINCT subject_id) FILTER (drug ILIKE 'heparin%') / count(DISTINCT subject_id) AS share
            FROM patients LEFT JOIN prescriptions USING (subject_id) GROUP BY gender)""",
    "hours to a vasopressor": """
        SELECT median(hours) FROM (
            SELECT stay_id, min(date_diff('minute', intime, starttime)) / 60 AS hours
            FROM icustays JOIN inputevents USING (stay_id) JOIN d_items USING (itemid)
            WHERE label IN ('Norepinephrine', 'Phenylephrine', 'Vasopressin', 'Epinephrine') GROUP BY stay_id)""",
}


def real_and_synthetic(source, synthetic):
    """The synthetic tables get the types that DuckDB gives the real files."""
    real, loaded = duckdb.connect(), duckdb.connect()
    for name, key in KEYS.items():
        real.execute(
            f"CREATE TABLE {name} AS FROM read_csv('{next(source.glob(f'*/{name}.csv.gz'))}', sample_size = -1)"
        )
        types = {column: kind for column, kind, *_ in real.execute(f"DESCRIBE {name}").fetchall()}
        others = [OWNERS[column] for column in types if OWNERS.get(column, name) != name]
        others += [DICTIONARIES[name]] if name in DICTIONARIES else []
        rules = [f"FOREIGN KEY ({KEYS[other]}) REFERENCES {other} ({KEYS[other]})" for other in others]
        rules += [f"PRIMARY KEY ({key})"] * bool(key)
        loaded.execute(f"CREATE TABLE {name} ({', '.join([*map(' '.join, types.items()), *rules])})")
        loaded.execute(f"INSERT INTO {name} FROM '{synthetic / name}.parquet'")
    return real, loaded


def test_synthetic_mimic_loads_with_its_keys_and_answers_an_analysts_queries(public_data, tmp_path):
    source, settings = public_data / "mimic-iv-demo-2.2", {"window_hours": 3, "model.max_steps": 12}
    # The automatic thresholds for 80 persons suppress the vasopressors that the last query needs.
    settings |= {"privacy.min_persons_per_category": 5, "privacy.min_persons_per_number": 5}
    rawmed.prepare(
        rawmed.init(source, tmp_path / "spec.toml", presets=False, settings=TINY | settings), source, tmp_path / "run"
    )
    rawmed.generate(tmp_path / "run", 200)
    real, loaded = real_and_synthetic(source, tmp_path / "run" / "synthetic")
    answers = {name: [db.execute(query).fetchall()[0][0] for db in (real, loaded)] for name, query in QUERIES.items()}
    assert answers["first creatinine"][1] == pytest.approx(answers["first creatinine"][0], abs=0.6)
    assert 0 < answers["heparin by sex"][1] < answers["heparin by sex"][0]
    assert 0 <= answers["hours to a vasopressor"][1] <= 3
