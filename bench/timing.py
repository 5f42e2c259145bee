"""Timing and result rows. The GPU benchmark imports this module, so it depends only on torch."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import torch

RESULTS = Path(__file__).parent / "results"


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of some runs, after one to warm up."""
    times = []
    for _ in range(1 + repeats):
        start = perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(perf_counter() - start)
    return min(times[1:])


def compared(name: str, ours: float, peers: dict[str, float], unit: str, target: float) -> dict:
    """A row of results, against the fastest of the peers."""
    fastest = max(peers, key=peers.get)
    return {
        "name": name,
        "ours": round(ours),
        "peer": round(peers[fastest]),
        "peer_name": fastest,
        "unit": unit,
        "ratio": round(ours / peers[fastest], 2),
        "target": target,
        "peers": {peer: round(rate) for peer, rate in peers.items()},
    }
