import json
import re
import shlex
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from rawmed.cli import app


def test_the_tutorial_leads_from_csv_files_to_a_report(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"```sh\nrawmed (.*)\n```", page):
        CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    real, synthetic = (pd.read_csv(f"{folder}/labs.csv") for folder in ("exports", "first-run/synthetic"))
    assert list(synthetic) == list(real)
    assert synthetic.admission_id.nunique() > 400
    metrics = json.loads(Path("first-run/report/metrics.json").read_text())
    assert metrics["summary"]["cde"] < 0.15
    assert metrics["protected_values"] == []
    ages = pd.read_parquet("elderly/data").query("code == 'STAYS//age'").numeric_value
    assert (len(ages), ages.min() >= 65) == (300, True)
