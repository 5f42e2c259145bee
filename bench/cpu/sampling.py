"""Sampling at the paper's size. rawmed runs as `rawmed generate` does, a worker a core."""

from collections.abc import Iterator
from pathlib import Path

from bench.ceilings import against_roofline
from bench.measuring import CACHE
from bench.paper_sampling import tokens_a_second
from bench.peers import run_peer
from bench.timing import compared
from rawmed.cluster.tasks import run_in_processes
from rawmed.compute import Compute
from rawmed.hardware import usable_cores
from rawmed.spec.settings import Train
from tests.gpu.models import TOKENS, TOP_K

BATCH = 128


def measure(data: Path) -> Iterator[dict]:
    cores, compute = usable_cores(), Compute.choose(Train(device="cpu"))
    ours = cores * min(run_in_processes(tokens_a_second, [(compute, BATCH, BATCH)] * cores, cores))
    yield against_roofline(ours, compute)
    native, peers = str(compute.dtype).removeprefix("torch."), {}
    trials = [("ctranslate2", "float32", 32, 1), ("ctranslate2", "int8", 32, 1), ("ctranslate2", "int8", 16, cores)]
    for library, kind, batch, workers in [*trials, ("transformers", native, 64, 1)]:
        given = "language_models", library, kind, batch, cores // workers, TOKENS, TOP_K, CACHE / "gpt2"
        rates = map(float, run_in_processes(run_peer, [given] * workers, workers))
        peers[f"{library}, {kind}, {workers} x batch {batch}"] = workers * min(rates)
    yield compared("sampling at the paper's size", ours, peers, "tokens/s", 6)
