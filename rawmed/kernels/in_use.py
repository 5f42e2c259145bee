"""Naming the kernels that a device runs."""

import torch

from rawmed.kernels.constrained_draw import constrained_draw
from rawmed.kernels.decode_attention import decode_attention
from rawmed.kernels.residual_search import residual_search


def kernels_for(device: torch.device) -> str:
    device = torch.empty(0, device=device).device  # with its index, as a kernel's arguments have it
    labels = {kernel.name: kernel.on(device)[0] for kernel in (residual_search, decode_attention, constrained_draw)}
    if len(set(labels.values())) == 1:
        return labels.popitem()[1]
    return ", ".join(f"{label} for {name}" for name, label in labels.items())
