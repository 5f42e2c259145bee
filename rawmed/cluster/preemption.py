"""Stopping when the scheduler asks: at once, or between two steps of training."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
TRY_AGAIN = 75  # the exit status on which launch.sh requeues the job


class _Request:
    made = False
    deferred = False


def stop_on_signals() -> None:
    """For the command line. A program that uses the API keeps its own handlers."""

    def handle(number: int, frame: FrameType | None) -> None:
        repeated, _Request.made = _Request.made, True
        if not (repeated or _Request.deferred):
            stop()

    for number in SIGNALS:
        signal.signal(number, handle)


@contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal only makes `requested` true."""
    _Request.deferred = True
    try:
        yield
    finally:
        _Request.deferred = False
    if requested():
        stop()


def requested() -> bool:
    return _Request.made


def stop() -> NoReturn:
    print("Stopped by a signal. Finished work is kept, and the same command resumes it.", file=sys.stderr)
    sys.exit(TRY_AGAIN)
