"""Interrupts work that takes too long, such as a library's parsing of what a sandbox wrote."""

import signal
import sys
import threading
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from itertools import count

# Reading the clock takes a system call.
_CALLS_PER_CHECK = 100


class OutOfTime(BaseException):
    """Is no `Exception`, so that the work cannot take it for an error of its own."""


def cpu_limit(seconds: float) -> AbstractContextManager[None]:
    """Raises `OutOfTime` in the block once it has worked that long.

    Only the main thread gets signals. Another is interrupted at its next call of a function.
    """
    is_main = threading.current_thread() is threading.main_thread()
    return _by_signal(seconds) if is_main else _at_calls(seconds)


@contextmanager
def _by_signal(seconds: float) -> Generator[None]:
    def interrupt(_number: int, _frame: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@contextmanager
def _at_calls(seconds: float) -> Generator[None]:
    end, calls = time.thread_time() + seconds, count()

    def check(*_: object) -> None:
        if not next(calls) % _CALLS_PER_CHECK and time.thread_time() > end:
            raise OutOfTime

    before = sys.getprofile()
    sys.setprofile(check)
    try:
        yield
    finally:
        sys.setprofile(before)
