import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import rawmed
from tests.support import TINY

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "simulated"
    rawmed.simulate(folder, 1500)
    return folder


def small_run(simulated, run, settings):
    rawmed.prepare("simulated", simulated, run, settings=TINY | settings)
    rawmed.generate(run, 200)
    return run


@pytest.fixture(scope="session")
def trained(simulated, tmp_path_factory):
    """A small model of the simulated cohort. Tests that change the run take `trained_copy`."""
    return small_run(simulated, tmp_path_factory.mktemp("direct") / "run", {"model.max_steps": 200})


@pytest.fixture(scope="session")
def trained_latent(simulated, tmp_path_factory):
    settings = {"method": "latent", "codec.max_steps": 400, "model.max_steps": 250}
    return small_run(simulated, tmp_path_factory.mktemp("latent") / "run", settings)


@pytest.fixture(params=["trained", "trained_latent"])
def either(request, tmp_path):
    """A copy of each method's run."""
    return Path(shutil.copytree(request.getfixturevalue(request.param), tmp_path / "run"))


@pytest.fixture
def trained_copy(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "a run"))


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("RAWMED_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public demo databases are absent; set RAWMED_DATA to their folder")
    return folder
