"""What this process may use, honouring what SLURM allocated."""

import os

import psutil
from loky import cpu_count


def usable_cores() -> int:
    return int(cpu_count())


def available_memory() -> int:
    """Bytes. A SLURM job gets its allocation and not the whole node's memory."""
    per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    allocated = (per_node or per_cpu * usable_cores()) * 2**20
    total = int(psutil.virtual_memory().total)
    return min(allocated, total) if allocated else total
