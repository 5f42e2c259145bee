"""MOSTLY AI: one model for the stays' attributes, and one for all their events as a single sequence.

`train REAL WORK MINUTES` fits both, and `generate WORK OUT STAYS [BATCH]` writes plain tables. Each prints its seconds.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import pandas as pd
from mostlyai import engine

ATTRIBUTE_TIME_SHARE = 0.05


def train(real: Path, work: Path, minutes: float) -> None:
    stays = pd.read_parquet(real / "stays.parquet")
    tables = {file.stem: pd.read_parquet(file) for file in sorted((real / "events").iterdir())}
    events = pd.concat(
        rows.set_index(["stay", "minute"]).add_prefix(f"{name}.").assign(table=name) for name, rows in tables.items()
    )
    events = events.sort_index(kind="stable").reset_index()
    events["gap"] = events.minute - events.groupby("stay").minute.shift(fill_value=0)
    events = events[["stay", "gap", "table", *(column for column in events if "." in column)]]
    engine.set_random_state(0)
    engine.split(stays, tgt_primary_key="stay", model_type="TABULAR", workspace_dir=work / "stays")
    engine.split(
        events,
        ctx_data=stays,
        ctx_primary_key="stay",
        tgt_context_key="stay",
        model_type="TABULAR",
        workspace_dir=work / "events",
    )
    for name, share in (("stays", ATTRIBUTE_TIME_SHARE), ("events", 1 - ATTRIBUTE_TIME_SHARE)):
        engine.analyze(workspace_dir=work / name)
        engine.encode(workspace_dir=work / name)
        engine.train(max_training_time=minutes * share, workspace_dir=work / name)
    (work / "tables.json").write_text(json.dumps(list(tables)))


def generate(work: Path, out: Path, count: int, batch: int | None = None) -> None:
    engine.set_random_state(0)
    engine.generate(sample_size=count, workspace_dir=work / "stays")
    stays = pd.read_parquet(work / "stays" / "SyntheticData").assign(stay=range(count))
    engine.generate(ctx_data=stays, batch_size=batch, workspace_dir=work / "events")
    events = pd.read_parquet(work / "events" / "SyntheticData")
    events["minute"] = events.groupby("stay").gap.cumsum()
    (out / "events").mkdir(parents=True, exist_ok=True)
    stays.to_parquet(out / "stays.parquet")
    for name in json.loads((work / "tables.json").read_text()):
        own = {column: column.partition(".")[2] for column in events if column.startswith(f"{name}.")}
        rows = events.loc[events.table == name, ["stay", "minute", *own]].rename(columns=own)
        rows.to_parquet(out / "events" / f"{name}.parquet", index=False)


if __name__ == "__main__":
    verb, source, target, *numbers = sys.argv[1:]
    action, kind = (train, float) if verb == "train" else (generate, int)
    start = perf_counter()
    action(Path(source), Path(target), *map(kind, numbers))
    print(perf_counter() - start)
