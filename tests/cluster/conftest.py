import os

import pytest

from tests.cluster.support import SMALL
from tests.support import SPEC, ward, write_csv


@pytest.fixture
def slurm():
    """Asked for by name, so that the tests never send jobs to a cluster that is in real use."""
    if not os.environ.get("RAWMED_TEST_SLURM"):
        pytest.skip("there is no test SLURM; .ci/run starts one and sets RAWMED_TEST_SLURM")


@pytest.fixture
def data(tmp_path):
    settings = "".join(f"{key} = {str(value).lower()}\n" for key, value in SMALL.items())
    return write_csv(tmp_path / "our data", ward(150), settings + SPEC)
