"""The device and number type that models run on."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from rawmed.cluster import ranks
from rawmed.errors import RawmedError
from rawmed.kernels.in_use import kernels_for

if TYPE_CHECKING:
    from rawmed.spec.settings import Train

# Asks PyTorch for huge pages, without which faults on fresh memory take a fifth of a large model's step.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
_BF16_WIDTH = 128  # below which a processor spends more on casting than its products save


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, settings: "Train", width: int = _BF16_WIDTH) -> Self:
        """`width` is that of the transformer to be run."""
        # A job may see CUDA_VISIBLE_DEVICES without a working GPU, so torch is asked.
        has_gpu = torch.cuda.is_available()
        if settings.device == "cuda" and not has_gpu:
            raise RawmedError("train.device is cuda, but PyTorch finds no GPU. Set train.device=auto.")
        if has_gpu and settings.device != "cpu":
            device, native = torch.device("cuda"), torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            # Emulated bf16 is about ten times slower than fp32.
            device, native = torch.device("cpu"), cpu_has_bf16() and width >= _BF16_WIDTH
        return cls(device, native if settings.precision == "auto" else settings.precision == "bf16")

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    def described(self) -> str:
        where = self.device.type if ranks.count() == 1 else f"{ranks.count()} ranks on {self.device.type}"
        return f"{where}, {'bf16' if self.bf16 else 'fp32'}, kernels: {kernels_for(self.device)}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def cpu_has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def zeros(size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For large tables that are read at random. NumPy gets huge pages, and touches none before its use."""
    if device.type != "cpu" or not math.prod(size):
        return torch.zeros(size, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(math.prod(size) * dtype.itemsize, np.uint8)).view(dtype).view(size)
