"""Each generator takes a prepared run to a folder of synthetic tables."""

from pathlib import Path

import pandas as pd

import rawmed
from bench.leaderboard import text_model
from bench.peers import run_peer
from bench.plain_tables import from_plain, to_plain
from rawmed.cohort.store import Cohort
from rawmed.runs.folder import Run


def _layout(run: Run):
    return Cohort(run.folder("cohort")).layout


def _rawmed(run: Run, stays: int) -> Path:
    return rawmed.generate(run.path, stays).folder


def _attributes(run: Run, stays: int) -> Path:
    return rawmed.generate(run.path, attributes=run.real / "train" / f"{_layout(run).stays.name}.parquet").folder


def _continued(run: Run, stays: int) -> Path:
    layout, given = _layout(run), run.private / "first events"
    given.mkdir(exist_ok=True)
    tables = {table.name: pd.read_parquet(run.real / "train" / f"{table.name}.parquet") for table in layout.tables}
    times = pd.concat(
        {t.name: tables[t.name][[t.link, t.time.name]].set_axis(["stay", "time"], axis=1) for t in layout.events}
    )
    early = times.groupby("stay").time.rank(method="first", pct=True) <= 1 / 4
    for name, rows in tables.items():
        (rows if name == layout.stays.name else rows[early[name]]).to_parquet(given / f"{name}.parquet", index=False)
    return rawmed.generate(run.path, continue_from=given).folder


def train_mostly(run: Run) -> Path:
    if not (run.private / "mostly" / "tables.json").exists():
        real = to_plain(_layout(run), run.real / "train", run.private / "plain")
        run_peer("mostly", "train", real, run.private / "mostly", run.spec.train.max_minutes)
    return run.private / "mostly"


def _mostly(run: Run, stays: int) -> Path:
    run_peer("mostly", "generate", train_mostly(run), run.private / "drawn", stays)
    return from_plain(_layout(run), run.private / "drawn", run.private / "peer")


def _sdv(run: Run, stays: int) -> Path:
    real = to_plain(_layout(run), run.real / "train", run.private / "plain")
    run_peer("hierarchical", real, run.private / "drawn", stays)
    return from_plain(_layout(run), run.private / "drawn", run.private / "peer")


def _text(run: Run, stays: int) -> Path:
    text_model.write_stays(run, stays, run.private / "drawn")
    return from_plain(_layout(run), run.private / "drawn", run.private / "peer")


GENERATORS = {
    "rawmed": _rawmed,
    "attributes": _attributes,
    "continued": _continued,
    "mostly": _mostly,
    "sdv": _sdv,
    "text": _text,
}
