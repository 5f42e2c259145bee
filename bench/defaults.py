"""Privacy and fidelity under the default settings: three public cohorts, three seeds each."""

import argparse
import json
from pathlib import Path

import pandas as pd

import rawmed
from bench.leaderboard.cells import FOLDERS
from bench.measuring import CACHE, hardware
from bench.timing import RESULTS
from rawmed.cohort.layout import TEXT_MARKER
from rawmed.evaluation.results import Metrics
from rawmed.runs.locks import held

RESULTS_PATH = RESULTS / "defaults.json"
STAY_COUNTS = {"eicu": 20_000, "challenge-2012": 20_000, "mimic-iv": 3000}
FIDELITY_METRICS = ["icde", "icde_strict", "cde", "pcc", "time_gap", "event_count", "discriminator_auroc"]
MEDICATION_COLUMNS = {"eicu": ("medication", "drugname"), "mimic-iv": ("prescriptions", "drug")}


def measure_run(preset: str, seed: int, data_directory: Path, run_directory: Path, workers: int | None) -> dict:
    tables = rawmed.run(
        preset, data_directory / FOLDERS[preset], run_directory, STAY_COUNTS[preset], seed=seed, workers=workers
    )
    metrics = Metrics.read(run_directory / "report")
    result = {"hardware": hardware(), "verdict": metrics.verdicts["safe"].outcome}
    for side in ("synthetic", "held_out", "protected"):
        result[side] = {name: metrics.figure(name, side).value for name in [*FIDELITY_METRICS, "membership_auroc"]}
    mortality = metrics.tasks.get("attribute", {}).get("mortality", {})
    result["mortality_auroc"] = {side: figure.value for side, figure in mortality.items()}
    result["attacks"] = {
        f"{attack.name}/{attack.population}": {"score": attack.score.value}
        | attack.model_dump(include={"tpr_at_1_fpr", "null_sd", "threshold"})
        for attack in metrics.attacks
    }
    if preset in MEDICATION_COLUMNS:
        table_name, column_name = MEDICATION_COLUMNS[preset]
        result["suppressed_medications"] = (tables[table_name][column_name].to_pandas() == TEXT_MARKER).mean()
    return result


def read_results() -> dict[str, dict]:
    return json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the directory that holds {', '.join(FOLDERS.values())}")
    parser.add_argument("--presets", nargs="+", choices=FOLDERS, default=list(FOLDERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--runs", type=Path, default=CACHE / "defaults", help="finished stages in it are reused")
    arguments = parser.parse_args()
    for preset in arguments.presets:
        for seed in arguments.seeds:
            result = measure_run(preset, seed, arguments.data, arguments.runs / f"{preset}-{seed}", arguments.workers)
            with held(arguments.runs / "lock"):  # several commands may share the seeds
                results = dict(sorted((read_results() | {f"{preset}/{seed}": result}).items()))
                RESULTS_PATH.write_text(json.dumps(results, indent=1) + "\n")
    rows = {
        key: result["synthetic"] | {name: attack["score"] for name, attack in result["attacks"].items()}
        for key, result in read_results().items()
    }
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main()
