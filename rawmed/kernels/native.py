"""The compiled extension, and how to launch it."""

from importlib import import_module

import torch

extension = import_module("rawmed.kernels._native")
INSTRUCTION_SETS: list[str] = extension.instruction_sets()
CPP = f"C++ ({INSTRUCTION_SETS[-1]})"


def launch(isa: str | None) -> tuple[str, int]:
    """The instruction set (by default this processor's best) and the thread count."""
    return isa or INSTRUCTION_SETS[-1], torch.get_num_threads()
