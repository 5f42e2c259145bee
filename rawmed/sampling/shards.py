"""One shard: a fixed range of stays or persons, written by one task."""

__lazy_modules__ = ["rawmed.sampling.stay_worker", "rawmed.visits.generation"]

import errno
import threading
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from rawmed.runs.atomic import flush_folder
from rawmed.runs.shards import RECEIPT, Receipt, shard_path
from rawmed.sampling.job import ShardJob, Worker
from rawmed.sampling.stay_worker import StayWorker
from rawmed.spec import Spec
from rawmed.visits.generation import VisitWorker


def worker_for(spec: Spec) -> type[Worker]:
    if spec.by_visit:
        return VisitWorker

    return StayWorker


class _Loaded(threading.local):
    """Each thread has a model of its own, since a Dask worker may run several shards at once."""

    def __init__(self) -> None:
        self.worker = lru_cache(maxsize=1)(lambda job: worker_for(job.spec)(job))


_LOADED = _Loaded()


def release_model() -> None:
    _LOADED.worker.cache_clear()


def write_shard(job: ShardJob, stays: range) -> int:
    """Should two jobs write one shard, the first stays."""
    worker = _LOADED.worker(job)
    tables, counts = worker.tables(stays)
    span = stays.start, stays.stop
    receipt = Receipt(
        stamp=job.folder.name, batch_size=job.batch_size, stays=span, kernels=worker.kernels, counts=counts
    )
    with TemporaryDirectory(prefix=".", dir=job.folder) as name:
        (unfinished := Path(name) / "shard").mkdir()
        for table, rows in tables.items():
            pq.write_table(rows, unfinished / f"{table}.parquet")
        (unfinished / RECEIPT).write_text(receipt.model_dump_json())
        flush_folder(unfinished)
        try:
            unfinished.rename(shard_path(job.folder, stays))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
    return len(stays)
