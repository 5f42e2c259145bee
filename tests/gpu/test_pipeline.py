"""Training and generation on a GPU. These also need rawmed's other dependencies, and skip without them."""

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
pytest.importorskip("rawmed.pipeline", exc_type=ImportError)

import pyarrow.parquet as pq  # noqa: E402

from rawmed import pipeline  # noqa: E402
from rawmed.runs.folder import Run  # noqa: E402
from rawmed.sampling.request import Conditions  # noqa: E402
from rawmed.simulation.writing import write_simulated  # noqa: E402
from rawmed.spec import load_spec  # noqa: E402
from rawmed.tables.manifest import Manifest  # noqa: E402


@pytest.mark.parametrize("method", ["direct", "latent"])
def test_pipeline_trains_and_generates_on_gpu(method, tmp_path, caplog):
    write_simulated(tmp_path / "source", 3000, 0, "parquet")
    settings = {"method": method, "train.device": "cuda", "train.max_minutes": 1, "generate.redraws": 64}
    run = Run.create(tmp_path / "run", load_spec("simulated", settings), tmp_path / "source")
    pipeline.generate(run, 2000, run.synthetic, "parquet", 1, Conditions())
    assert pq.read_metadata(run.synthetic / "stays.parquet").num_rows == 2000
    assert "CUDA" in Manifest.read(run.synthetic).kernels
    assert not [record.message for record in caplog.records if record.name.startswith("rawmed")]  # no fallback
