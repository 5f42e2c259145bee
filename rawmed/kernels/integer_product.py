"""A linear layer in 16-bit integers, for decoding on processors that have AVX2 but neither bfloat16 nor AVX-512.

There it is nearly twice as fast as float32, and closer to it than bfloat16 is.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rawmed.kernels.native import INSTRUCTION_SETS, extension

IS_FASTEST = INSTRUCTION_SETS[-1] == "avx2"
_PANEL, _LENGTH = 16, 32_000


def quantised(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as whole multiples of its own step."""
    steps = rows.norm(dim=1, keepdim=True).clamp(min=1e-15) / _LENGTH
    return (rows / steps).round(), steps


def reference(rows: Tensor, weight: Tensor) -> Tensor:
    (left, row_steps), (right, weight_steps) = quantised(rows), quantised(weight)
    return (left.double() @ right.double().T).float() * row_steps * weight_steps.T


class IntegerLinear(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._outputs, self._odd = len(weight), weight.shape[1] % 2
        whole, steps = quantised(pad(weight.detach().float(), (0, self._odd, 0, -len(weight) % _PANEL)))
        # [panel, pair of inputs, output, 2]: the order in which the kernel reads them.
        self._weights = (
            whole.to(torch.int16).view(len(whole) // _PANEL, _PANEL, -1, 2).transpose(1, 2).contiguous().numpy()
        )
        self._steps = steps[:, 0].numpy()

    def forward(self, rows: Tensor) -> Tensor:
        rows = pad(rows, (0, 1)) if self._odd else rows
        out = extension.integer_product(rows.numpy(), self._weights, self._steps, torch.get_num_threads())
        return torch.from_numpy(out)[:, : self._outputs].contiguous()
