"""What a spec asks of a SLURM cluster. None of it changes a stage's result."""

from typing import Annotated

from pydantic import Field

from rawmed.spec.section import Section

Name = Annotated[str, Field(pattern=r"^[\w.,+][\w.,+-]*$")]  # it goes into job scripts


class Job(Section):
    partition: Name | None = None
    account: Name | None = None
    cpus: Annotated[int, Field(ge=1, le=4096)] = 4  # a task
    memory_gb: Annotated[float, Field(gt=0, le=10**6)] = 16  # a node
    minutes: Annotated[int, Field(ge=3, le=10**6)] = 120


class TrainingJob(Job):
    nodes: Annotated[int, Field(ge=1, le=4096)] = 1
    gpus: Annotated[int, Field(ge=0, le=64)] = 0  # a node, each with a rank of its own


class GeneratingJob(Job):
    tasks: Annotated[int, Field(ge=1, le=1000)] = 4
    gpus: Annotated[int, Field(ge=0, le=1)] = 0


class Dask(Job):
    scheduler: str | None = None
    jobs: Annotated[int, Field(ge=0, le=1000)] = 0
    interface: Name | None = None

    @property
    def is_enabled(self) -> bool:
        return bool(self.scheduler or self.jobs)


class Cluster(Section):
    partition: Name | None = None
    account: Name | None = None
    prepare: Job = Job()
    train_codec: TrainingJob = TrainingJob()
    train_ar: TrainingJob = TrainingJob()
    generate: GeneratingJob = GeneratingJob()
    evaluate: Job = Job()
    dask: Dask = Dask()
