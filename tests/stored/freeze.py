"""Keep a small finished run of each kind in today's format: python -m tests.stored.freeze

Run it once for each new format. Those of earlier formats stay as they are, since later releases must open them.
"""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path

import rawmed
from rawmed.storage.formats import RUN_FORMAT
from tests.database.hospital import hospital, written
from tests.support import ward, write_csv
from tests.visits.clinic import SPEC, clinic, tiny_bart

SMALL = {"model.layers": 1, "model.width": 16, "model.max_steps": 100, "model.learning_rate": 0.02}
SMALL |= {"model.calibration_rounds": 1, "generate.redraws": 64, "train.precision": "fp32"}
# With 64 training persons, the automatic threshold suppresses a quarter of the codes, whatever the model learns.
VISIT_THRESHOLD = {"privacy.min_persons_per_category": 5}


def direct(data):
    tables = {name: rows for name, rows in hospital().items() if name not in ("procedures", "checks")}
    rawmed.init(written(data, tables), data / "spec.toml")
    return {}


def latent(data):
    write_csv(data, ward())
    return {"method": "latent", "codec.width": 32, "codec.codebook_size": 32, "codec.max_steps": 300}


def visits(data):
    tables = clinic(80)
    write_csv(data, tables, SPEC)
    tiny_bart(Path("bart"), [*tables["notes"].note])
    return VISIT_THRESHOLD | {
        "reports.backbone": "bart",
        "reports.max_tokens": 12,
        "reports.max_steps": 80,
        "reports.learning_rate": 0.005,
    }


def freeze(make, target):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        settings = SMALL | make(Path("data"))
        rawmed.run("data/spec.toml", "data", "kept/run", 40, workers=1, settings=settings)
        shutil.copy("data/spec.toml", "kept")
        for file in Path("kept/run/private").rglob("*.json"):  # the outputs' checksums are recorded, so they stay
            file.write_text(re.sub(re.escape(json.dumps(str(Path.cwd()))[1:-1]), "", file.read_text()))
        shutil.make_archive(target, "xztar", "kept", owner="root", group="root")


if __name__ == "__main__":
    kept = Path(__file__).parent / f"format-{RUN_FORMAT}"
    kept.mkdir()
    for kind in (direct, latent, visits):
        freeze(kind, kept / kind.__name__)
