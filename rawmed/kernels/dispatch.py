"""Choosing a kernel's implementation. At first use on a device it must agree with its reference, or that is used."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)
REFERENCE = "PyTorch"


class Kernel[**Arguments]:
    def __init__(
        self,
        name: str,
        reference: Callable[Arguments, Tensor],
        trial: Callable[[Callable[..., Tensor]], list[tuple[Any, ...]]],
        **implementations: tuple[str, Callable[Arguments, Tensor]],
    ) -> None:
        """`trial` makes small inputs with the random source it is given. Implementations are named by device type."""
        self.name, self._reference, self._trial, self._implementations = name, reference, trial, implementations
        self._chosen: dict[torch.device, tuple[str, Callable[Arguments, Tensor]]] = {}

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Tensor:
        first: Any = arguments[0]
        return self.on(first.device)[1](*arguments, **named)

    def on(self, device: torch.device) -> tuple[str, Callable[Arguments, Tensor]]:
        """The implementation in use, with its name."""
        if device not in self._chosen:
            self._chosen[device] = REFERENCE, self._reference
            if device.type in self._implementations:
                self._try(device, *self._implementations[device.type])
        return self._chosen[device]

    def _try(self, device: torch.device, label: str, implementation: Callable[Arguments, Tensor]) -> None:
        try:
            with torch.autocast(device.type, enabled=False):
                found, expected = (self._results(function, device) for function in (implementation, self._reference))
            agrees = all(torch.allclose(*pair, atol=0.02, rtol=0) for pair in zip(found, expected, strict=True))
            fault = "" if agrees else "it gave another result"
        except Exception as error:  # compilers and drivers fail in many ways
            fault = repr(error)[:200]
        if fault:
            logger.warning(
                "The %s kernel for %s cannot be used on %s (%s). Using PyTorch.", label, self.name, device, fault
            )
        else:
            self._chosen[device] = label, implementation

    def _results(self, function: Callable[..., Tensor], device: torch.device) -> list[Tensor]:
        # A generator of its own leaves training's random numbers alone.
        generator = torch.Generator().manual_seed(0)
        trials = self._trial(lambda low, high, *size: torch.randint(low, high, size, generator=generator).to(device))
        return [function(*arguments) for arguments in trials]
