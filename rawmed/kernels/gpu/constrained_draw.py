"""Launching csrc/constrained_draw.cu."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Self

import torch
from torch import Tensor


class Task(ctypes.Structure):
    """`ConstrainedDraw` of csrc/draw.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("logits", "masks", "mask_ids", "streams", "counters", "tokens")),
        *((name, ctypes.c_int64) for name in ("count", "classes", "top_k", "seed")),
        *((name, ctypes.c_float) for name in ("temperature", "top_p")),
    )

    @classmethod
    def of(cls, inputs: list[Tensor], tokens: Tensor, seed: int, temperature: float, top_k: int, top_p: float) -> Self:
        """`inputs` are the first five fields, each contiguous."""
        pointers = (tensor.data_ptr() for tensor in (*inputs, tokens))
        return cls(*pointers, *inputs[0].shape, top_k, seed, temperature, top_p)


@cache
def launcher() -> Callable[..., bytes | None]:
    built = find_spec("rawmed.kernels._cuda")
    if built is None:
        raise ImportError("rawmed was installed without nvcc")
    function = ctypes.CDLL(built.origin).constrained_draw
    function.argtypes, function.restype = (ctypes.POINTER(Task), ctypes.c_void_p, ctypes.c_void_p), ctypes.c_char_p
    return function


def draw(inputs: list[Tensor], seed: int, temperature: float, top_k: int, top_p: float) -> Tensor:
    inputs = [tensor.contiguous() for tensor in inputs]
    tokens, weights = torch.empty_like(inputs[2]), torch.empty_like(inputs[0])
    task = Task.of(inputs, tokens, seed, temperature, top_k, top_p)
    with torch.cuda.device(tokens.device):
        if error := launcher()(task, weights.data_ptr(), torch.cuda.current_stream().cuda_stream):
            raise RuntimeError(error.decode())
    return tokens
