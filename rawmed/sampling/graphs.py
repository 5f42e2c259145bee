"""Drawing an event from a CUDA graph: one launch for all its tokens, and no waiting for the host between them."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rawmed.models.subset import fixed_shapes
from rawmed.sampling.steps import Request, Steps

logger = logging.getLogger(__name__)
Draw = Callable[[Request], Tensor]
Record = Callable[[Draw, Request], Callable[[], Tensor]]  # gives what repeats the draw, on the request's own memory
_FEWEST_ROWS = 64


def record_graph(draw: Draw, request: Request) -> Callable[[], Tensor]:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        draw(request)  # kernels are compiled and checked now, which cannot be done while recording
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        blocks = draw(request)

    def replay() -> Tensor:
        graph.replay()
        return blocks

    return replay


class RecordedSteps:
    """Steps recorded at a few batch sizes. Idle rows pad a request: they begin a stay, which nobody reads."""

    def __init__(self, steps: Steps, features: int, record: Record = record_graph) -> None:
        self._steps, self._recorded, device = steps, {}, steps.compute.device
        for size in {max(min(_FEWEST_ROWS, steps.rows), steps.rows // 4**power) for power in range(4)}:
            rows, blocks = torch.arange(size, device=device), torch.zeros(size, steps.block, device=device).long()
            own = torch.zeros(size, features, device=device)
            request = Request(rows, rows * 0, blocks, blocks - 1, rows * 0, rows * 0, own)
            with fixed_shapes():
                self._recorded[size] = request, record(steps.draw, request)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._steps, name)

    def draw(self, request: Request) -> Tensor:
        count = len(request.rows)
        padded, replay = self._recorded[min(size for size in self._recorded if size >= count)]
        idle = torch.zeros(self.rows, device=request.rows.device).index_fill_(0, request.rows, 1).argsort(stable=True)
        for part, given in zip(padded, request, strict=True):
            part[:count], part[count:] = given, 0
        padded.rows[count:], padded.forced[count:] = idle[: len(padded.rows) - count], -1
        return replay()[:count]


def recorded_on_gpu(steps: Steps, features: int) -> Steps:
    if steps.compute.device.type != "cuda":
        return steps
    try:
        return RecordedSteps(steps, features)
    except RuntimeError as error:
        logger.warning("CUDA graph capture failed (%.200s). Sampling runs eagerly.", error)
        return steps
