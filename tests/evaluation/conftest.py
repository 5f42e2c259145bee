import itertools
import json

import pandas as pd
import pytest

import rawmed
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.cohort.store import Cohort
from rawmed.tables.rendering import render


@pytest.fixture(scope="session")
def run(simulated, tmp_path_factory):
    """A prepared run, with no model: any generator's tables can be scored against it."""
    folder = tmp_path_factory.mktemp("scored") / "run"
    rawmed.prepare("simulated", simulated, folder)
    return folder


@pytest.fixture(scope="session")
def layout(run):
    return Cohort(run / "private" / "cohort").layout


def as_released(run):
    """A run's protected training stays under fresh keys: what a generator that only copies would write."""
    cohort = Cohort(run / "private" / "cohort")
    events = [cohort.events("train", table) for table in cohort.layout.events]
    stays = pd.Index(sorted({stay for rows in events for stay in rows[STAY].to_pylist()}))
    events = [rows.set_column(0, STAY, [stays.get_indexer(rows[STAY].to_numpy())]) for rows in events]
    rows = cohort.events("train", cohort.layout.stays).set_column(0, STAY, [stays.argsort()])
    rows = rows.set_column(1, MINUTE, [[0.0] * len(rows)])
    return {name: rows.to_pandas() for name, rows in render(cohort, rows, events).items()}


@pytest.fixture(scope="session")
def _releases(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("independent")
    rawmed.simulate(folder / "data", 1500, seed=1)
    rawmed.prepare("simulated", folder / "data", folder / "run")
    copied, independent = as_released(run), as_released(folder / "run")
    # An item that is rare in this run's training split is withheld from any release, whoever's stays it holds.
    for name, item in (("labs", "itemid"), ("medications", "drug")):
        independent[name] = independent[name][independent[name][item].isin(copied[name][item])]
    return copied, independent


@pytest.fixture
def copied(_releases):
    return {name: rows.copy() for name, rows in _releases[0].items()}


@pytest.fixture
def independent(_releases):
    """Other persons from the same population: what a perfect generator would write."""
    return {name: rows.copy() for name, rows in _releases[1].items()}


@pytest.fixture
def release(tmp_path):
    numbers = itertools.count()

    def write(tables):
        folder = tmp_path / f"tables{next(numbers)}"
        folder.mkdir()
        for name, rows in tables.items():
            rows.to_parquet(folder / f"{name}.parquet", index=False)
        return folder

    return write


@pytest.fixture
def score(run, release):
    def evaluate(tables, only=None, against=run, **options):
        folder = release(tables)
        report = folder.with_suffix(".report")
        rawmed.evaluate(against, synthetic=folder, only=only, out=report, **options)
        return json.loads((report / "metrics.json").read_text()) | {"page": report / "index.html"}

    return evaluate
