"""The residual search at the paper's size: 1,024 entries of width 256, depth 2."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import torch

from bench.peers import run_peer
from bench.timing import best_seconds, compared
from rawmed.kernels.residual_search import reference, residual_search


def beside_torch(count: int, batches: tuple[int, ...], device: str) -> tuple[float, dict[str, float], list]:
    """Our rate, torch's at its best batch size, and the inputs."""
    torch.manual_seed(0)
    vectors, codebook = torch.randn(count, 256, device=device), torch.randn(1024, 256, device=device)
    differing = (residual_search(vectors, codebook, 2) != reference(vectors, codebook, 2)).any(1)
    assert differing.float().mean() < 1e-3  # near ties

    def in_torch(batch: int) -> float:
        return count / best_seconds(lambda: [reference(part, codebook, 2) for part in vectors.split(batch)])

    ours = count / best_seconds(lambda: residual_search(vectors, codebook, 2))
    return ours, {"torch": max(map(in_torch, batches))}, [vectors, codebook]


def measure(data: Path) -> Iterator[dict]:
    ours, peers, (vectors, codebook) = beside_torch(32_768, (512, 4096, 32_768), "cpu")
    with NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, vectors=vectors.numpy(), codebook=codebook.numpy())
        peers |= json.loads(run_peer("quantisers", file.name))
    yield compared("residual search", ours, peers, "vectors/s", 2)
