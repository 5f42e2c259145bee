"""The processes that `srun` or `torchrun` started to train one model together. The first leads, and alone writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import Tensor

from rawmed.errors import RawmedError

_PATIENCE = timedelta(days=7)  # the others wait while the first prepares a cohort; a dead rank is noticed at once


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    return own() == 0


@contextmanager
def joined(meeting_place: Path) -> Iterator[None]:
    """Under `srun` the ranks meet in a file, so that no address or port need be chosen."""
    environment = os.environ
    if "TORCHELASTIC_RUN_ID" in environment:
        size, rank, local, local_size = (
            int(environment[name]) for name in ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )
        file, one_node = None, local_size == size
    else:
        size, rank, local = (
            int(environment.get(f"SLURM_{name}", 0)) for name in ("STEP_NUM_TASKS", "PROCID", "LOCALID")
        )
        step = ".".join(environment.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
        file, one_node = meeting_place / step, environment.get("SLURM_STEP_NUM_NODES") == "1"
    if size <= 1:
        yield
        return
    if one_node:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            environment.setdefault(name, "lo")
    if torch.cuda.is_available():
        torch.cuda.set_device(local % torch.cuda.device_count())
    meeting_place.mkdir(exist_ok=True)
    store = distributed.FileStore(str(file), size) if file else None
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    try:
        yield
    except RuntimeError as error:
        if "gloo" in str(error).lower() or isinstance(error, distributed.DistError):
            raise RawmedError(
                "Another rank has stopped. Start the job again; it resumes from its checkpoint."
            ) from None
        raise
    finally:
        distributed.destroy_process_group()


def summed(values: Tensor) -> Tensor:
    """The sum over all ranks, which each then holds."""
    if count() > 1:
        distributed.all_reduce(values := values.contiguous())
    return values


def leaders(values: Tensor) -> Tensor:
    """The first rank's values, in place of this rank's own."""
    if count() > 1:
        distributed.broadcast(values, 0)
    return values


def leaders_text(text: str = "") -> str:
    encoded = text.encode()
    letters = torch.zeros(int(leaders(torch.tensor(len(encoded)))), dtype=torch.uint8)
    if leads():
        letters.copy_(torch.tensor(list(encoded), dtype=torch.uint8))
    return bytes(leaders(letters).tolist()).decode()
