import shutil

import pytest

import rawmed
from tests.support import SPEC, TINY, ward, write_csv

SETTINGS = TINY | {"privacy.filter_copies": False}


@pytest.fixture(scope="session")
def _project(tmp_path_factory):
    directory, tables = tmp_path_factory.mktemp("project"), ward(150)
    tables["stays"]["sex"] = ["F", "M"] * 75
    source = write_csv(directory / "source", tables, SPEC.replace("[events", 'attributes = ["sex"]\n[events'))
    rawmed.prepare(source / "spec.toml", source, directory / "run", settings=SETTINGS)
    rawmed.generate(directory / "run", 20, workers=1)
    rawmed.evaluate(directory / "run", only="temporal")
    return directory


@pytest.fixture
def source(_project):
    return _project / "source"


@pytest.fixture
def run(_project, tmp_path):
    """A copy of a small run, with tables and a report."""
    return shutil.copytree(_project / "run", tmp_path / "run")
