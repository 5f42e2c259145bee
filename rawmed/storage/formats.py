"""The version of the run directory, and how a spec stored in an earlier version is read."""

from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Annotated, Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from rawmed.spec import Spec

RUN_FORMAT = 2


def _clamp_settings(document: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Format 1 stored settings without bounds. A value outside today's bounds is read as the nearest bound."""
    try:
        return validate(document)
    except ValidationError as error:
        document = deepcopy(document)
        for problem in error.errors():
            if problem["type"] not in ("less_than_equal", "greater_than_equal"):
                raise
            *section_keys, key = problem["loc"]
            (reduce(getitem, section_keys, document)[key],) = problem["ctx"].values()
        return validate(document)


StoredSpec = Annotated[Spec, WrapValidator(_clamp_settings)]
