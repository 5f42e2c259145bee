"""File locks. The system drops them when a process dies, so a killed command leaves none behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep

from rawmed.errors import RawmedError


@contextmanager
def held(path: Path, shared: bool = False, seconds: float = float("inf"), refusal: str = "") -> Iterator[None]:
    file, deadline = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), monotonic() + seconds
    try:
        while not _taken(file, shared):
            if monotonic() > deadline:
                raise RawmedError(refusal)
            sleep(0.05)
        yield
    finally:
        os.close(file)


def _taken(file: int, shared: bool) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
