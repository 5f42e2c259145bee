"""Small tables, and ways to run the product as a user would."""

import subprocess
import sys

import numpy as np
import pandas as pd

import rawmed
from rawmed.cohort.store import Cohort

# Sized in steps, not minutes, so that a slow machine trains the same model.
TINY = {
    "codec.width": 48,
    "codec.codebook_size": 64,
    "codec.batch_size": 64,
    "codec.max_steps": 120,
    "model.layers": 1,
    "model.width": 48,
    "model.max_steps": 60,
    "model.max_epochs": 1000,
    "model.dropout": 0,
    "model.calibration_rounds": 0,
    "model.learning_rate": 0.02,
    "generate.shard_stays": 200,
    "generate.redraws": 64,
}
SPEC = """
[stays]
file = "stays"
id = "stay"
person = "person"
start = "admitted"

[events.labs]
time = "taken"
item = "test"
keys = ["row"]
"""


def ward(stays=60, seed=0):
    """One stay a person, each with six lab rows."""
    random = np.random.default_rng(seed)
    admitted = pd.Timestamp("2019-03-01 08:00") + pd.to_timedelta(np.arange(stays) * 13, "h")
    stay_rows = pd.DataFrame({"stay": 7_000_000 + np.arange(stays), "person": [f"P{n:05d}" for n in range(stays)]})
    stay, test = np.repeat(np.arange(stays), 6), np.tile([0, 1, 2], 2 * stays)
    labs = pd.DataFrame(
        {
            "row": 9_000_000 + np.arange(len(stay)),
            "stay": 7_000_000 + stay,
            "taken": admitted[stay] + pd.to_timedelta(random.integers(0, 700, len(stay)), "min"),
            "test": np.array(["Sodium", "pH, arterial", "Glucose"])[test],
            "value": (
                np.array([140, 7.4, 110])[test] + random.integers(-4, 5, len(stay)) * np.array([1, 0.01, 5])[test]
            ).round(2),
            "unit": np.array(["mmol/L", None, "mg/dL"])[test],
            "code": np.array(["007", "010", "02.50"])[test],
        }
    )
    return {"stays": stay_rows.assign(admitted=admitted), "labs": labs}


def write_csv(folder, tables, spec=SPEC, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        rows.to_csv(folder / f"{name}.csv", index=False, **options)
    (folder / "spec.toml").write_text(spec)
    return folder


def prepared(data, **settings):
    run = data.with_name(f"{data.name}-run")
    rawmed.prepare(data / "spec.toml", data, run, settings={k.replace("__", "."): v for k, v in settings.items()})
    return Cohort(run / "private" / "cohort")


def protected(cohort, table="labs", split="train"):
    return cohort.events(split, cohort.layout.table(table)).to_pandas()


def training_stays(tmp_path, tables):
    """The ids of the stays that fall in the training split, which depends on the persons alone."""
    data = write_csv(tmp_path / "split", tables)
    return sorted(rawmed.prepare(data / "spec.toml", data, tmp_path / "split-run")["stays"]["stay"].to_pylist())


def read_files(directory):
    """Contents by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def command(*arguments, settings=None):
    sets = [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={str(value).lower()}")]
    return [sys.executable, "-m", "rawmed", *map(str, arguments), *sets]


def cli(*arguments, settings=None):
    return subprocess.run(command(*arguments, settings=settings), capture_output=True, text=True, check=False)
