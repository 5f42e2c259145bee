"""The largest sampling batch whose KV cache fits in memory."""

import torch

from rawmed.compute import Compute
from rawmed.hardware import available_memory
from rawmed.models.direct.memory import BYTES_A_SERIES
from rawmed.models.direct.model import EventShape
from rawmed.models.latent.tempo import TempoShape

_MEMORY_FRACTION = 0.3
_MAX_ROWS = {"cpu": 2048, "cuda": 2048}
_MAX_CPU_BYTES = 3 * 2**30  # per worker; a larger batch is no faster


def get_batch_size(shape: EventShape | TempoShape, compute: Compute, workers: int) -> int:
    """A power of two, so that similar machines choose the same size."""
    on_gpu = compute.device.type == "cuda"
    memory = torch.cuda.get_device_properties(compute.device).total_memory if on_gpu else available_memory()
    sizes = shape.transformer
    row_bytes = sizes.layers * 2 * min(sizes.context, shape.longest) * sizes.width * 2
    row_bytes += BYTES_A_SERIES * shape.series if isinstance(shape, EventShape) else 0
    rows = max(1, int(min(_MEMORY_FRACTION * memory / workers, memory if on_gpu else _MAX_CPU_BYTES) / row_bytes))
    return min(_MAX_ROWS[compute.device.type], 2 ** (rows.bit_length() - 1))
