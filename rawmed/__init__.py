"""Synthetic health records in the schema of the real ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rawmed.errors import RawmedError

if TYPE_CHECKING:
    from rawmed.api import (
        Spec,
        Tables,
        demo,
        evaluate,
        export,
        generate,
        init,
        load_spec,
        prepare,
        run,
        simulate,
        status,
        submit,
        train,
    )

__all__ = [
    "RawmedError",
    "Spec",
    "Tables",
    "demo",
    "evaluate",
    "export",
    "generate",
    "init",
    "load_spec",
    "prepare",
    "run",
    "simulate",
    "status",
    "submit",
    "train",
]


def __getattr__(name: str) -> Any:
    """The API loads on first use, which keeps `rawmed --help` instant."""
    if name in __all__:
        return getattr(import_module("rawmed.api"), name)
    raise AttributeError(f"module 'rawmed' has no attribute '{name}'")
