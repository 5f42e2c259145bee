"""What stays and visits have in common when they are generated in shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa
from pydantic import BaseModel

from rawmed.compute import Compute
from rawmed.runs.folder import Run
from rawmed.sampling.request import Conditions
from rawmed.spec import Spec
from rawmed.tables.copies import CopyLimits
from rawmed.tables.manifest import TableEntry
from rawmed.tables.writers import Format


class SamplingPlan(BaseModel):
    """Settled once, so that all shards agree whichever machine writes them."""

    batch_size: int
    copy_limits: CopyLimits | None


@dataclass(frozen=True)
class ShardJob:
    """All that a worker needs. Shards of one `folder` come from one model and one set of settings."""

    cohort: Path
    codec: Path
    model: Path
    folder: Path
    spec: Spec = field(hash=False)
    batch_size: int
    copy_limits: CopyLimits | None
    conditions: Conditions


class Contents(NamedTuple):
    """Of a synthetic folder, as its manifest has them."""

    method: str
    window_hours: float | str | None
    tables: dict[str, TableEntry]
    other_files: list[str]


class Worker(Protocol):
    """The models of a job, loaded once."""

    kernels: str

    def __init__(self, job: ShardJob) -> None: ...

    def tables(self, numbers: range, /) -> tuple[dict[str, pa.Table], Counter[str]]: ...

    @staticmethod
    def plan(run: Run, compute: Compute, sharing: int, conditions: Conditions) -> SamplingPlan:
        """For so many workers `sharing` the device."""

    @staticmethod
    def join(job: ShardJob, shards: Sequence[Path], count: int, folder: Path, file_format: Format) -> Contents: ...
