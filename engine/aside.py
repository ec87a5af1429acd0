"""Work that a child does on another core, while a run starts."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import suppress


class Aside[T]:
    """Make it before there is a thread or a loop."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        # Not `os.memfd_create`, which conda's builds of Python lack.
        self._answer = answer = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
        self._child = os.fork()
        if not self._child:
            try:
                gc.disable()  # Garbage could close a descriptor whose number was given out again.
                os.closerange(3, answer)  # The run's client waits for the last holder of its line.
                os.write(answer, pickle.dumps(work()))
            finally:
                os._exit(0)

    def result(self) -> T:
        """If the child failed or was killed, the work is done again here, and may raise."""
        os.waitpid(self._child, 0)
        with open(self._answer, "rb") as answer, suppress(EOFError, pickle.PickleError):
            answer.seek(0)
            return pickle.load(answer)
        return self._work()
