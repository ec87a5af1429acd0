"""Interrupts work that takes too long, such as a library's parsing of what a sandbox wrote."""

import signal
from collections.abc import Generator
from contextlib import contextmanager


class OutOfTime(BaseException):
    """Is no `Exception`, so that the work cannot take it for an error of its own."""


@contextmanager
def cpu_limit(seconds: float) -> Generator[None]:
    """Raises `OutOfTime` in the block once the process has worked that long. Main thread only."""

    def interrupt(_number: int, _frame: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
