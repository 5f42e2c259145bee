"""Output that holds real rows, or content that no attack read, is never "passed"."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import rawmed
from rawmed.tables.manifest import MANIFEST, Manifest
from tests.support import SPEC, write_csv

ATTRIBUTE_NAMES = [f"score{index}" for index in range(12)]


def make_tables(stay_count, seed, first_day):
    """Keys count from 1 in every cohort, so the identifier scan cannot tell real rows from synthetic ones."""
    generator, keys = np.random.default_rng(seed), np.arange(1, stay_count + 1)
    admitted = pd.Timestamp(first_day) + pd.to_timedelta(generator.integers(0, 500_000, stay_count), "min")
    stays = pd.DataFrame({"stay": keys, "person": keys, "admitted": admitted})
    for name in ATTRIBUTE_NAMES:
        stays[name] = generator.integers(0, 20, stay_count)
    stay_indices = np.repeat(np.arange(stay_count), 8)
    labs = pd.DataFrame(
        {
            "row": np.arange(1, len(stay_indices) + 1),
            "stay": keys[stay_indices],
            "taken": admitted[stay_indices] + pd.to_timedelta(generator.integers(0, 700, len(stay_indices)), "min"),
            "test": generator.choice(["Sodium", "Glucose", "Urea"], len(stay_indices)),
            "value": generator.integers(100, 120, len(stay_indices)),
        }
    )
    return {"stays": stays, "labs": labs}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("real_rows")
    spec = SPEC.replace("[stays]", f"[stays]\nattributes = {ATTRIBUTE_NAMES}")
    source = write_csv(directory / "source", make_tables(400, 0, "2020-01-01"), spec)
    rawmed.prepare(source / "spec.toml", source, directory / "run")
    return directory / "run"


@pytest.fixture
def tables():
    return make_tables(600, 1, "2150-01-01")


def read_real(run_directory, split, table_name):
    return pd.read_parquet(run_directory / "private" / "real" / split / f"{table_name}.parquet")


def evaluate_directory(run_directory, output_directory):
    report_directory = output_directory.with_suffix(".report")
    rawmed.evaluate(run_directory, synthetic=output_directory, only="privacy", out=report_directory)
    metrics = json.loads((report_directory / "metrics.json").read_text())
    return metrics["verdicts"]["safe"]["outcome"], metrics["real_rows"]


@pytest.mark.parametrize("first_day", ["2150-01-01", "2020-01-01"])
def test_independent_cohort_with_overlapping_keys_passes(first_day, run_directory, release):
    assert evaluate_directory(run_directory, release(make_tables(600, 1, first_day))) == ("passed", {})


@pytest.mark.parametrize("split", ["train", "test"])
def test_one_appended_real_row_fails(split, run_directory, tables, release):
    tables["labs"] = pd.concat([tables["labs"], read_real(run_directory, split, "labs")[:1]])
    assert evaluate_directory(run_directory, release(tables)) == ("failed", {"labs": 1})


def test_real_rows_with_fresh_keys_fail(run_directory, tables, release):
    real_rows = read_real(run_directory, "train", "labs")[::100]
    tables["labs"] = pd.concat([tables["labs"], real_rows.assign(stay=599, row=0)])
    assert evaluate_directory(run_directory, release(tables)) == ("failed", {"labs": len(real_rows)})


def test_real_attributes_with_fresh_keys_and_dates_fail(run_directory, tables, release):
    real_scores = read_real(run_directory, "valid", "stays")[ATTRIBUTE_NAMES][:3]
    tables["stays"].loc[:2, ATTRIBUTE_NAMES] = real_scores.to_numpy()
    assert evaluate_directory(run_directory, release(tables)) == ("failed", {"stays": 3})


@pytest.mark.parametrize(
    ("file_name", "header", "expected_outcome"),
    [
        ("labs_real.csv", True, "failed"),
        ("backup/old.csv", ["ROW", "STAY", "TAKEN", "TEST", "VALUE"], "failed"),
        ("renamed.csv", list("abcde"), "inconclusive"),
        (".checkpoints/labs.csv", True, "inconclusive"),
        ("labs.bak", True, "inconclusive"),
    ],
)
def test_extra_file_with_real_rows_is_not_passed(file_name, header, expected_outcome, run_directory, tables, release):
    output_directory = release(tables)
    (output_directory / file_name).parent.mkdir(exist_ok=True)
    read_real(run_directory, "test", "labs")[:20].to_csv(output_directory / file_name, index=False, header=header)
    assert evaluate_directory(run_directory, output_directory)[0] == expected_outcome


def test_unlinked_rows_are_inconclusive(run_directory, tables, release):
    tables["labs"].loc[0, "stay"] = None
    assert evaluate_directory(run_directory, release(tables)) == ("inconclusive", {})


def test_contains_real_rows_flag_fails(trained_copy, tmp_path):
    output_directory = shutil.copytree(trained_copy / "synthetic", tmp_path / "output")
    assert evaluate_directory(trained_copy, output_directory) == ("passed", {})
    manifest = Manifest.read(output_directory).model_copy(update={"contains_real_rows": True})
    (output_directory / MANIFEST).write_text(manifest.as_json())
    assert evaluate_directory(trained_copy, output_directory) == ("failed", {})
