"""The result of validating a decoded event."""

from enum import IntEnum


class Verdict(IntEnum):
    VALID = 0
    REPAIRED = 1
    INVALID = 2
