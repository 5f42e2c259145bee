"""A small made-up hospital with parents, orders, second times, dates, a wide table and things that identify people."""

import numpy as np
import pandas as pd

PERSONS = 150
CODES = [("0389", 9), ("4019", 9), ("I10", 10), ("E119", 10), ("N179", 10)]


def minutes(values):
    return pd.to_timedelta(values, "min")


def hospital(seed=0):
    random = np.random.default_rng(seed)
    count, each = PERSONS + 20, np.arange(PERSONS + 20)
    admitted = pd.Timestamp("2018-01-13 06:00") + minutes(each * 14_407)
    start, length = admitted + minutes(random.integers(200, 6000, count)), random.integers(600, 3000, count)
    keys = pd.DataFrame(
        {
            "patient_id": 500_000 + 7 * (each % PERSONS),
            "admission_id": 800_000 + 3 * each,
            "stay_id": 900_000 + 5 * each,
        }
    )

    def events(per_stay, low=0.0):
        stays = np.repeat(each, per_stay)
        return stays, start[stays] + minutes((random.uniform(low, 0.9, len(stays)) * length[stays]).astype(int))

    drawn, taken = events(3, low=-0.2)
    drawn, taken, test = drawn.repeat(2), taken.repeat(2), np.tile([0, 1], len(drawn))
    labs = keys.iloc[drawn, :2].assign(
        lab_id=70_000 + np.arange(len(drawn)),
        specimen_id=40_000 + np.arange(len(drawn)) // 2,
        taken_at=taken,
        stored_at=taken + minutes(random.integers(20, 60, len(drawn))),
        itemid=50_912 + test,
        value=(np.array([1.1, 140])[test] + random.integers(-3, 4, len(test)) * np.array([0.1, 1])[test]).round(1),
        reader=random.choice(["Mary Quill", "John Ostrow", "Dr. Vane"], len(drawn)),
    )
    given, began = events(2)
    lasting, rate, drug = (
        random.choice([30, 60, 120], len(given)),
        random.choice([5.0, 10, 20], len(given)),
        np.tile([0, 1], count),
    )
    infusions = keys.iloc[given].assign(
        order_id=[f"O-{n}" for n in range(len(given))],
        starttime=began,
        endtime=began + minutes(np.where(np.arange(len(given)) % 25, lasting, -15)),
        drug=np.array(["Norepinephrine", "Saline"])[drug],
        rate=rate,
        rateuom=np.array(["mcg/min", "mL/hour"])[drug],
        amount=rate * lasting / np.array([1000, 60])[drug],
    )
    coded = np.concatenate([random.permutation(len(CODES))[:3] for _ in each])
    diagnoses = keys.iloc[each.repeat(3), :2].assign(seq_num=np.tile([1, 2, 3], count))
    diagnoses[["icd_code", "icd_version"]] = [CODES[at] for at in coded]
    diagnoses.iloc[::3, 3] = [f"Z{n:03d}X" if n % 4 == 0 else code for n, code in enumerate(diagnoses.icd_code[::3])]
    hours = np.concatenate([np.arange(own // 240) * 4 for own in length])
    vitals = keys.iloc[each.repeat(length // 240), 2:].assign(hours_since_start=hours)
    for name, usual in {"hr": 80, "sbp": 120, "dbp": 70, "resp": 18}.items():
        vitals[name] = pd.Series(usual + random.integers(-9, 10, len(hours)), vitals.index, "Int64").where(
            random.random(len(hours)) > 0.2 * (name == "resp")
        )
    return {
        "patients": keys[:PERSONS][["patient_id"]].assign(
            full_name=[f"Person Number{n}" for n in range(PERSONS)],
            phone=[f"555-010-{n:04d}" for n in range(PERSONS)],
            sex=random.choice(["F", "M"], PERSONS),
            birth_date=(pd.Timestamp("1915-01-13") + pd.to_timedelta(random.integers(0, 25_000, PERSONS), "D")).date,
        ),
        "admissions": keys.iloc[:, :2].assign(
            admittime=admitted, dischtime=start + minutes(length + 300), ward_name="North"
        ),
        "icustays": keys.assign(intime=start, outtime=start + minutes(length), los=length / 1440),
        "labs": labs,
        "d_labitems": pd.DataFrame({"itemid": [50_912, 50_913, 50_914], "label": ["Creatinine", "Sodium", "Unused"]}),
        "infusions": infusions,
        "checks": infusions.iloc[:, 2:4].assign(
            checked_at=began + minutes(5), outcome=random.choice(["ok", "slow", "stuck"], len(given))
        ),
        "diagnoses": diagnoses,
        "d_icd": diagnoses[["icd_code", "icd_version"]]
        .drop_duplicates()
        .assign(title=lambda own: "Disease " + own.icd_code),
        "procedures": keys.iloc[:, :2].assign(
            chartdate=start.date, procedure_name=random.choice(["Line", "X-ray", "Echo"], count)
        ),
        "vitals": vitals,
    }


def written(folder, tables=None, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (tables or hospital()).items():
        rows.to_csv(folder / f"{name}.csv", index=False, **options)
    return folder
