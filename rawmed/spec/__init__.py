"""The validated description of the tables and of every setting."""

from rawmed.spec.loading import load_spec, preset_names, with_overrides
from rawmed.spec.root import Spec

__all__ = ["Spec", "load_spec", "preset_names", "with_overrides"]
