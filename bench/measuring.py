"""What the benchmarks share: describing the machine, running commands, and recording results."""

import json
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import psutil
from rawmed.kernels._native import instruction_sets

from bench.timing import RESULTS
from rawmed.hardware import usable_cores

CACHE = Path(__file__).parent / ".cache"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.processor()}, {usable_cores()} cores, {instruction_sets()[-1]}"


def run_command(*arguments: object) -> tuple[float, float]:
    """Run a rawmed command. Returns its seconds, and the most gigabytes that its processes held together."""
    start, peak = perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "rawmed", *map(str, arguments)])
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        sleep(min(0.2, (perf_counter() - start) / 20))
    assert process.returncode == 0
    return perf_counter() - start, peak / 1e9


def record(name: str, results: dict) -> None:
    text = json.dumps({"hardware": hardware(), **results}, indent=1)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)
