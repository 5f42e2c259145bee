"""The presets, on the public demo databases as they are published."""

import gzip
import json

import pandas as pd
import pytest

import rawmed
from rawmed.cohort.store import Cohort
from tests.support import TINY


@pytest.mark.parametrize(
    ("preset", "folder", "stays", "rows"),
    [
        ("eicu", "eicu-crd-demo-2.0.1", 1774, 74_763),
        ("mimic-iv", "mimic-iv-demo-2.2", 116, 14_886),
        ("challenge-2012", "challenge-2012", 7960, 1_043_632),
    ],
)
def test_a_preset_selects_its_cohort(preset, folder, stays, rows, public_data, tmp_path):
    rawmed.prepare(preset, public_data / folder, tmp_path / "run")
    ledger = Cohort(tmp_path / "run" / "private" / "cohort").ledger
    assert (ledger.stays.kept, sum(tally.kept for tally in ledger.rows.values())) == (stays, rows)


VITALS = {
    "8310-5": "temperature",
    "8867-4": "heartrate",
    "9279-1": "resprate",
    "2708-6": "o2sat",
    "8480-6": "sbp",
    "8462-4": "dbp",
}


def ed_tables(fhir):
    """The FHIR demo's emergency visits, in the layout of MIMIC-IV-ED."""

    def resources(name):
        with gzip.open(fhir / f"Mimic{name}ED.ndjson.gz") as file:
            return [json.loads(line) for line in file]

    def clock(text):
        return text[:19].replace("T", " ")

    keys, persons, stays = {}, {}, []
    for visit in resources("Encounter"):
        person = persons.setdefault(visit["subject"]["reference"], 10_000_000 + len(persons))
        key = keys[f"Encounter/{visit['id']}"] = {"subject_id": person, "stay_id": int(visit["identifier"][0]["value"])}
        arrival, outcome = (
            visit["hospitalization"][part]["coding"][0]["code"] for part in ("admitSource", "dischargeDisposition")
        )
        stays.append(
            key
            | {
                "hadm_id": None,
                "gender": None,
                "race": None,
                "arrival_transport": arrival,
                "disposition": outcome,
                "intime": clock(visit["period"]["start"]),
                "outtime": clock(visit["period"]["end"]),
            }
        )

    def drugs(name, time, **blank):
        return [
            keys[drug["context"]["reference"]]
            | {"charttime": clock(drug[time]), "name": drug["medicationCodeableConcept"]["text"]}
            | blank
            for drug in resources(name)
        ]

    vitals = {}
    for observation in resources("ObservationVitalSigns"):
        visit, time = observation["encounter"]["reference"], clock(observation["effectiveDateTime"])
        row = vitals.setdefault((visit, time), keys[visit] | {"charttime": time} | dict.fromkeys(VITALS.values()))
        for part in observation.get("component", [observation]):
            if "value" in part.get("valueQuantity", {}):
                row[VITALS[part["code"]["coding"][0]["code"]]] = part["valueQuantity"]["value"]
    return {
        "edstays": stays,
        "medrecon": drugs("MedicationStatement", "dateAsserted", gsn="0", ndc="0", etc_rn=1, etccode="0"),
        "pyxis": drugs("MedicationDispense", "whenHandedOver", med_rn=1, gsn_rn=1, gsn="0"),
        "vitalsign": list(vitals.values()),
    }


@pytest.mark.parametrize("method", ["direct", "latent"])
def test_the_ed_preset_runs_with_an_untimed_and_a_wide_table(method, public_data, tmp_path):
    (tmp_path / "ed").mkdir()
    for name, rows in ed_tables(public_data / "mimic-iv-fhir-demo-2.1.0-ed-part" / "fhir").items():
        pd.DataFrame(rows).to_csv(tmp_path / "ed" / f"{name}.csv.gz", index=False)
    tables = rawmed.run(
        "mimic-iv-ed", tmp_path / "ed", tmp_path / "run", 60, settings=TINY | {"method": method, "codec.max_steps": 300}
    )
    stays, medrecon, vitals = (tables[name].to_pandas() for name in ("edstays", "medrecon", "vitalsign"))
    assert len(stays) == 60
    assert len(medrecon) > 60
    assert medrecon.charttime.isna().all()
    waited = vitals.merge(stays, on="stay_id").eval("charttime - intime")
    assert waited.between(pd.Timedelta(0), pd.Timedelta("6h")).all()
    assert 50 < vitals.heartrate.median() < 120
    metrics = json.loads((tmp_path / "run" / "report" / "metrics.json").read_text())
    assert set(metrics["tasks"]["utility"]) == {"tachycardia", "tachypnea", "morphine", "ondansetron"}
    assert metrics["protected_values"] == []
