"""Running independent tasks through Dask, in threads, in local worker processes or on a cluster."""

__lazy_modules__ = ["rawmed.cluster.scheduler"]

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import dask.local
from dask.task_spec import Task
from loky import BrokenProcessPool, ProcessPoolExecutor

from rawmed.cluster.scheduler import Scheduler, connected
from rawmed.errors import RawmedError
from rawmed.hardware import usable_cores
from rawmed.runs.folder import Run

_SCHEDULER: ContextVar[Scheduler | None] = ContextVar("scheduler", default=None)
# Otherwise glibc hands each large tensor back to the system, and the next one pays for fresh pages.
_REUSED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@contextmanager
def dask_cluster(run: Run) -> Iterator[None]:
    """Inside, shards and parts go to the cluster that the spec asks for, if any."""
    if not run.spec.cluster.dask.is_enabled:
        yield
        return

    with connected(run) as scheduler:
        token = _SCHEDULER.set(scheduler)
        try:
            yield
        finally:
            _SCHEDULER.reset(token)


def run_in_processes[Result](
    function: Callable[..., Result],
    arguments: Sequence[tuple[Any, ...]],
    workers: int,
    on_result: Callable[[Result], None] = lambda _: None,
) -> list[Result]:
    """Local workers share the cores between them. They are started afresh: OpenMP hangs in a forked child."""
    if arguments and (scheduler := _SCHEDULER.get()):
        return scheduler.map(function, arguments, on_result)
    workers = min(workers, len(arguments))
    if workers <= 1:
        return _run(function, arguments, dask.local.synchronous_executor, 1, on_result)
    threads = {
        f"{library}_NUM_THREADS": str(max(1, usable_cores() // workers)) for library in ("OMP", "MKL", "OPENBLAS")
    }
    pool = ProcessPoolExecutor(workers, initializer=_end_with, initargs=(os.getpid(),), env=threads | _REUSED_MEMORY)
    try:
        return _run(function, arguments, pool, workers, on_result)
    except BrokenProcessPool:
        raise RawmedError(
            "A worker process died, most likely for lack of memory. Run the command again with fewer --workers; "
            "finished work is kept."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def run_over_parts[Result](function: Callable[..., Result], arguments: Sequence[tuple[Any, ...]]) -> list[Result]:
    """For work on files, which a cluster can take over from this process's threads."""
    scheduler = _SCHEDULER.get()
    return scheduler.map(function, arguments, lambda _: None) if scheduler else run_in_threads(function, arguments)


def run_in_threads[Result](function: Callable[..., Result], arguments: Sequence[tuple[Any, ...]]) -> list[Result]:
    """For work that Arrow, NumPy or XGBoost does outside the interpreter's lock."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return _run(function, arguments, pool, usable_cores(), lambda _: None)


def _run[Result](
    function: Callable[..., Result],
    arguments: Sequence[tuple[Any, ...]],
    pool: Executor,
    workers: int,
    on_result: Callable[[Result], None],
) -> list[Result]:
    keys = [("task", index) for index in range(len(arguments))]
    graph = {key: Task(key, partial(function, *given)) for key, given in zip(keys, arguments, strict=True)}
    callbacks = [(None, None, None, lambda _key, result, *_: on_result(result), None)]
    return list(dask.local.get_async(pool.submit, workers, graph, keys, callbacks=callbacks, chunksize=1))


def _end_with(parent: int) -> None:
    """A worker must not outlive a killed command, or it could write into a run that has moved on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
