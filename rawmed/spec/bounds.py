"""Bounded numeric types that several sections share."""

from typing import Annotated

from pydantic import Field

Seed = Annotated[int, Field(ge=0, lt=2**32)]
IterationCount = Annotated[int, Field(ge=1, le=10**9)]  # steps, epochs or validations
BatchSize = Annotated[int, Field(ge=1, le=2**20)]
Width = Annotated[int, Field(ge=1, le=16_384)]
PrefixLength = Annotated[int, Field(ge=1, le=1000)]  # characters
LearningRate = Annotated[float, Field(gt=0, le=1)]
LossWeight = Annotated[float, Field(ge=0, le=100)]
Temperature = Annotated[float, Field(ge=1e-6, le=100)]
TopP = Annotated[float, Field(gt=0, le=1)]
