"""Identifiers in source tables: columns, dictionaries, headers, the person key and missing-value markers."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rawmed
from rawmed import RawmedError
from rawmed.cohort import reading
from rawmed.cohort.layout import DictionaryTable, Role
from rawmed.cohort.store import Cohort
from rawmed.privacy.column_names import find_identifier_header, is_record
from rawmed.privacy.dictionaries import redact_dictionary
from tests.support import SPEC, prepared, ward, write_csv

STAY_COUNT = 200


def make_tables(**stay_columns):
    tables = ward(STAY_COUNT)
    tables["stays"] = tables["stays"].assign(**stay_columns)
    return tables


def sample_values(values, count=STAY_COUNT, seed=0):
    return np.random.default_rng(seed).choice(values, count)


def infer_spec(tmp_path, tables):
    data = write_csv(tmp_path / "data", tables)
    return rawmed.init(data, tmp_path / "draft.toml")


def get_null_columns(cohort, table_name):
    return {column.name for column in cohort.layout.table(table_name).columns if column.role == Role.NULL}


def test_listed_attributes_with_identifiers_are_withheld(tmp_path):
    identifiers = {
        "c1": sample_values(["Okonkwo, Chidi", "Szczepanski, Wojtek", "Nakagawa, Emiko"]),
        "c2": sample_values([10027, 59087, 11216]),
        "c3": sample_values(["0161 496 0753", "020 7946 0958"]),
        "c4": np.arange(STAY_COUNT) * 7919 + 4_000_000_000,
        "PLZ": sample_values(["79098", "01067"]),
        "Arzt": sample_values(["WA", "OK", "ZQ"]),
        "Wohnort": sample_values(["Kleinkummerfeld", "Oberwinkling"]),
    }
    clinical = {
        "c5": sample_values(["Hodgkin lymphoma", "Crohn disease", "Foley"]),
        "physician_specialty": sample_values(["Cardiology", "Surgery"]),
        "cost": np.arange(STAY_COUNT) * 317 + 100_003,
        "procedure": sample_values([99213, 99214, 36415]),
    }
    spec = SPEC.replace("[events", f"attributes = {[*identifiers, *clinical]}\n[events")
    cohort = prepared(write_csv(tmp_path / "data", make_tables(**identifiers, **clinical), spec))
    assert get_null_columns(cohort, "stays") == set(identifiers)


def test_clinical_event_columns_are_learned(tmp_path):
    tables = make_tables()
    row_count = len(tables["labs"])
    columns = {
        "c1": sample_values(np.arange(150, 450) * 1000, row_count),
        "c2": sample_values([185349003, 103697008, 32485007, 410620009], row_count),
        "c3": sample_values([99213, 99214, 36415], row_count),
        "c5": sample_values(np.arange(150_000, 450_000), row_count),
        "steroid": sample_values([0, 5, 40], row_count),
        "iv_fluid": sample_values([0, 250, 500], row_count),
        "room_air": sample_values(["yes", "no", "partly"], row_count),
        "operator": sample_values(["<", ">", "="], row_count),
        "c4": sample_values(["Wendelin Achterberg", "Ottilie Kranzfelder"], row_count),
    }
    tables["labs"] = tables["labs"].assign(**columns)
    assert get_null_columns(prepared(write_csv(tmp_path / "data", tables)), "labs") == {"c4"}


def test_dictionary_keeps_only_safe_cells():
    columns = {
        "code": ["A", "B", "C"],
        "label": ["Sodium", "Panel for Dr Wolstenholme", "Hodgkin cells"],
        "fluid": ["Blood", "Urine", "Blood"],
        "loinc": ["2951-2", "2160-0", None],
        "c1": ["i.w@example.org", "ask quaxley", None],
        "angelegt_von": ["Wendelin Achterberg", "Ottilie Kranzfelder", None],
        "remark": [None, "for thistlewood", None],
        "phone": [1614960753, 1614960754, None],
        "created": pa.array([1, 2, 3], pa.date32()),
    }
    rows = redact_dictionary(pa.table(columns), DictionaryTable(name="d", key="code", label="label", public=False))
    expected = {name: columns[name] if name in ("code", "fluid", "loinc") else [None] * 3 for name in columns}
    assert rows.to_pydict() == expected | {"label": ["Sodium", None, "Hodgkin cells"]}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("layout", ["headerless", "pivoted"])
def test_data_in_header_is_never_shown(layout, suffix, tmp_path, capsys):
    tables = make_tables()
    stays = tables["stays"]
    if layout == "headerless":
        rows = pd.DataFrame({"7000000": stays.stay, "Zelmira Quaxley": "Other Name", "renal": "renal"})[1:]
    else:
        rows = pd.DataFrame({"stay": stays.stay, "Zelmira Quaxley": 1, "Ignatius Wolstenholme": 2, "Ottilie Berg": 3})
    path = write_csv(tmp_path / "data", tables) / f"referrals.{suffix}"
    getattr(rows, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    spec = rawmed.init(tmp_path / "data", tmp_path / "draft.toml")
    shown = "".join(capsys.readouterr()) + (tmp_path / "draft.toml").read_text()
    assert list(spec.events) == ["labs"]
    assert "Left out: referrals" in shown
    assert "Quaxley" not in shown
    with pytest.raises(RawmedError, match="referrals") as error:
        prepared(write_csv(tmp_path / "data", {}, SPEC + "[events.referrals]\n"))
    assert "Quaxley" not in str(error.value)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 10**9), st.text("abcXYZ ", min_size=1), st.dates()), min_size=2, max_size=8))
def test_is_record_separates_records_from_header(records):
    rows = [list(map(str, record)) for record in records]
    assert is_record(rows[0], rows[1:])
    assert not is_record(["id", "name", "icd10"], rows)


@pytest.mark.parametrize(
    "names",
    [
        ["patient_id", "0", "1", "2", "3"],
        ["stay_id", "50912", "50983", "51221"],
        ["id", "Glasgow", "Braden", "Norton", "Barthel", "Charlson"],
        ["Fallnummer", "Alter", "Geschlecht", "Natrium", "Kalium", "Kreatinin"],
        ["Paciente", "Edad", "Peso", "Talla", "Fecha", "Valor"],
        ["First Name", "Last Name", "Max Temp", "Marital Status"],
    ],
)
def test_ordinary_header_is_accepted(names):
    assert not is_record(names, [[str(7 + index)] * len(names) for index in range(5)])
    assert find_identifier_header(names) is None


def test_init_writes_nothing_to_temporary_directory(tmp_path, monkeypatch):
    data, temporary_directory, entries = tmp_path / "Quaxley study", tmp_path / "temporary", []
    temporary_directory.mkdir()
    write_csv(data, {"labs": make_tables()["labs"]})
    make_tables()["stays"].to_excel(data / "stays.xlsx", index=False)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    # This is called while a file is being read, when a kill would leave the most behind.
    monkeypatch.setattr(reading, "_refuse_bad_lines", lambda *_: entries.append(list(temporary_directory.iterdir())))
    assert rawmed.init(data, tmp_path / "draft.toml").name == "cohort"
    assert entries == [[], []]


PERSON_INDICES = np.random.default_rng(0).integers(0, 120, STAY_COUNT)
PERSON_KEYS = {
    "nhs_number": 4_000_000_000 + PERSON_INDICES * 7919,
    "c9": 20_000 + PERSON_INDICES * 13,
    "c8": [f"{(index + 9) ** 9:x}-{index:04}" for index in PERSON_INDICES],
    "Patientennummer": PERSON_INDICES + 1,
    "患者编号": PERSON_INDICES + 1,
}


@pytest.mark.parametrize("person_column", PERSON_KEYS)
def test_person_key_is_inferred_from_repeats(person_column, tmp_path):
    distractors = {
        "c1": sample_values([f"H{index:05}" for index in range(9)]),  # a site
        "c2": sample_values(np.arange(10_000, 11_000), seed=1),  # a cost
        "hospital_id": sample_values(np.arange(60), seed=2),
        "sex": np.where(PERSON_INDICES % 2, "F", "M"),
    }
    tables = make_tables(**distractors, **{person_column: PERSON_KEYS[person_column]})
    tables["stays"] = tables["stays"].drop(columns="person")
    tables = {name: rows.rename(columns={"stay": "patient_visit_id"}) for name, rows in tables.items()}
    assert infer_spec(tmp_path, tables).stays.person == person_column


def test_coarser_of_two_person_keys_is_taken(tmp_path):
    tables = make_tables(nhs_number=PERSON_KEYS["nhs_number"], sex=np.where(PERSON_INDICES % 2, "F", "M"))
    assert infer_spec(tmp_path, tables).stays.person == "nhs_number"


def test_person_key_is_taken_from_events_without_stay_table(tmp_path):
    labs = make_tables()["labs"].rename(columns={"stay": "visit_id"}).assign(patient_id=PERSON_INDICES.repeat(6) + 1)
    spec = infer_spec(tmp_path, {"labs": labs})
    rawmed.prepare(spec, tmp_path / "data", tmp_path / "run")
    splits = Cohort(tmp_path / "run" / "private" / "cohort").ledger.splits.values()
    assert (spec.stays.id, spec.stays.person) == ("visit_id", "patient_id")
    assert sum(split.persons for split in splits) == len(set(PERSON_INDICES))


def test_sentinel_is_null_only_where_it_means_missing(tmp_path):
    tables = make_tables(height=sample_values([-1, 160, 175, 182]), trend=sample_values([-1, 0, 1], seed=1))
    scales = {"Height": [-1, -1, 170, 180], "RASS": [-1, 0, 0, 1, 2], "Base excess": [-3.5, -1, 2.5]}
    labs = tables["labs"].assign(test=list(scales) * 2 * STAY_COUNT)
    labs["value"] = np.column_stack([sample_values(scale, 2 * STAY_COUNT) for scale in scales.values()]).ravel()
    real = rawmed.prepare(infer_spec(tmp_path, tables | {"labs": labs}), tmp_path / "data", tmp_path / "run")
    assert set(real["stays"]["height"].to_pylist()) == {None, 160, 175, 182}
    assert set(real["stays"]["trend"].to_pylist()) == {-1, 0, 1}
    values = real["labs"].to_pandas()
    assert set(values.test[values.value == -1]) == {"RASS", "Base excess"}
    assert set(values.test[values.value.isna()]) == {"Height"}
