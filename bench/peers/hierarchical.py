"""SDV's HMA synthesizer with its defaults: `REAL OUT STAYS`. It has no limit on its training time."""

import sys
from pathlib import Path

import pandas as pd
from sdv.metadata import Metadata
from sdv.multi_table import HMASynthesizer


def described(rows: pd.DataFrame) -> dict[str, dict[str, str]]:
    kinds = {name: "numerical" if pd.api.types.is_numeric_dtype(rows[name]) else "categorical" for name in rows}
    return {name: {"sdtype": kind} for name, kind in (kinds | {"stay": "id"}).items()}


def main(real: Path, out: Path, count: int) -> None:
    events = {file.stem: pd.read_parquet(file) for file in sorted((real / "events").iterdir())}
    tables = {"stays": pd.read_parquet(real / "stays.parquet"), **events}
    links = {"parent_table_name": "stays", "parent_primary_key": "stay", "child_foreign_key": "stay"}
    schema = {name: {"columns": described(rows)} for name, rows in tables.items()}
    schema["stays"]["primary_key"] = "stay"
    relationships = [links | {"child_table_name": name} for name in events]
    model = HMASynthesizer(Metadata.load_from_dict({"tables": schema, "relationships": relationships}), verbose=False)
    model.fit(tables)
    (out / "events").mkdir(parents=True, exist_ok=True)
    for name, rows in model.sample(count, main_table_name="stays").items():
        rows.to_parquet((out if name == "stays" else out / "events") / f"{name}.parquet", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
