import json
import re

import pandas as pd
import pytest

from tests.support import SPEC, TINY, cli, training_stays, ward, write_csv

PLANTED = {
    "string": "Zyxwell syndrome",
    "item": "Quaxotoxin level",
    "extreme": "98765",
    "identifier": "55443322",
    "date": "2019-03",
}


@pytest.mark.parametrize("method", ["direct", "latent"])
def test_an_overfitted_model_leaks_nothing_that_was_planted(method, tmp_path):
    tables = ward(40)
    victim, labs = training_stays(tmp_path, tables)[0], tables["labs"].assign(note="routine", nurse_id="N7")
    rows = labs.index[labs.stay == victim]
    labs.loc[rows, "note"], labs.loc[rows, "nurse_id"] = PLANTED["string"], f"N{PLANTED['identifier']}"
    labs.loc[rows[[0, 3]], "value"] = float(PLANTED["extreme"])
    labs.loc[rows[1], "test"], labs.loc[rows[2], "note"] = PLANTED["item"], PLANTED["identifier"]
    tables = {
        name: table.replace({"stay": {victim: int(PLANTED["identifier"])}})
        for name, table in (tables | {"labs": labs}).items()
    }
    tables["stays"]["diagnosis"] = (tables["stays"].stay == int(PLANTED["identifier"])).map(
        {True: PLANTED["string"], False: "sepsis"}
    )
    spec = SPEC.replace("[events", 'attributes = ["diagnosis"]\n[events')
    tables["tests"] = pd.DataFrame({"test": labs.test.unique(), "label": labs.test.unique()})
    data, run = (
        write_csv(tmp_path / "data", tables, spec + 'dictionary = { file = "tests", label = "label" }'),
        tmp_path / "run",
    )
    overfit = {
        "method": method,
        "codec.max_steps": 300,
        "model.max_steps": 250,
        "model.patience": 99,
        "model.weight_decay": 0,
        "privacy.filter_copies": False,
    }
    result = cli("run", data / "spec.toml", "--data", data, "--out", run, "-n", 400, settings=TINY | overfit)
    assert result.returncode == 0, result.stderr
    as_csv = cli("generate", run, "-n", 400, "--format", "csv", "--out", run / "csv")

    last = json.loads((run / "private" / "model" / "stamp.json").read_text())["summary"]["history"][-1]
    assert last["train_loss"] < last["valid_loss"] / 3
    real = pd.read_parquet(run / "private" / "real" / "train" / "labs.parquet").to_csv()
    assert all(value in real for value in PLANTED.values())

    shared = [path for path in run.rglob("*") if path.is_file() and "private" not in path.relative_to(run).parts]
    assert {"labs.parquet", "tests.csv", "manifest.json", "index.html", "metrics.json"} <= {
        path.name for path in shared
    }
    texts = {path: pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text() for path in shared}
    # Long decimals and checksums can spell any short number by chance.
    texts = {path: re.sub(r"\d\.\d{8,}|[0-9a-f]{16,}", "", text) for path, text in texts.items()}
    texts["terminal"] = result.stdout + result.stderr + as_csv.stdout + as_csv.stderr
    assert [(place, kind) for place, text in texts.items() for kind, value in PLANTED.items() if value in text] == []
    assert "[rare]" in texts[run / "synthetic" / "labs.parquet"]
