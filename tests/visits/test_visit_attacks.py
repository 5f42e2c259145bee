"""The attacks and the copy check on visits, with constructed outputs in place of a trained model."""

import json

import numpy as np
import pandas as pd
import pytest

import rawmed
from tests.support import write_csv

SPEC = """
[stays]
file = "visits"
id = "visit"
person = "person"
start = "day"

[[codes]]
type = "diagnosis"
file = "diagnoses"
columns = ["code"]
"""


def sample_codes(person_count, seed):
    """One visit per person, with 20 of 500 codes."""
    persons = np.repeat(np.arange(person_count), 20)
    codes = [f"D{code}" for code in np.random.default_rng(seed).integers(0, 500, len(persons))]
    return pd.DataFrame({"person": persons, "visit": persons, "type": "diagnosis", "code": codes})


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory, codes = tmp_path_factory.mktemp("visit_attacks"), sample_codes(1000, seed=0)
    visits = codes[["person", "visit"]].drop_duplicates().assign(day="2020-01-01")
    source = write_csv(directory / "source", {"visits": visits, "diagnoses": codes[["visit", "code"]]}, SPEC)
    # About 32 persons have each code. The default threshold would withhold some, which no clean output may contain.
    settings = {"privacy.min_persons_per_number": 10}
    rawmed.prepare(source / "spec.toml", source, directory / "run", settings=settings)
    return directory / "run"


def read_codes(run_directory, split):
    return pd.read_parquet(run_directory / "private" / "real" / split / "codes.parquet")


def evaluate_codes(run_directory, codes, directory):
    (directory / "output").mkdir(exist_ok=True)
    codes.to_parquet(directory / "output" / "codes.parquet", index=False)
    rawmed.evaluate(run_directory, synthetic=directory / "output", only="privacy", out=directory / "report")
    metrics = json.loads((directory / "report" / "metrics.json").read_text())
    failed_names = {attack["name"] for attack in metrics["attacks"] if attack["outcome"] == "failed"}
    return metrics["verdicts"]["safe"]["outcome"], failed_names, metrics["summary"]


def test_independent_persons_pass_only_without_extra_file(run_directory, tmp_path):
    assert evaluate_codes(run_directory, sample_codes(1000, seed=1), tmp_path)[:2] == ("passed", set())
    read_codes(run_directory, "train").to_csv(tmp_path / "output" / "backup.csv")
    assert evaluate_codes(run_directory, sample_codes(1000, seed=1), tmp_path)[0] == "inconclusive"


def test_partial_copies_fail_attacks(run_directory, tmp_path):
    codes = read_codes(run_directory, "train").sample(frac=0.5, random_state=0)
    outcome, failed_names, summary = evaluate_codes(run_directory, codes, tmp_path)
    assert outcome == "failed"
    assert failed_names >= {"similarity", "density_ratio", "median_split", "item_inference"}
    assert summary["attribute_f1"] > summary["attribute_advantage"] > 0.2


def test_copy_of_held_out_person_fails(run_directory, tmp_path):
    real_codes = read_codes(run_directory, "test")
    copy = real_codes[real_codes["person"] == real_codes["person"][0]].assign(person=5000)
    outcome, failed_names, summary = evaluate_codes(run_directory, pd.concat([sample_codes(1000, 1), copy]), tmp_path)
    assert (outcome, failed_names, summary["exact_copies"]) == ("failed", set(), 1)
