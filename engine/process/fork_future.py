"""Computes a value in a forked child, so that a starting run uses a second core."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import suppress


class ForkFuture[T]:
    """Runs `work` in a fork (see `spawn` for the risks). Make it before any thread or loop."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._answer, writer = os.pipe()
        self._child = os.fork()
        if not self._child:
            try:
                gc.disable()  # Garbage could close a descriptor whose number was given out again.
                os.closerange(3, writer)  # Or the client would wait for this copy of its channel.
                with open(writer, "wb") as answer:
                    pickle.dump(work(), answer)
            finally:
                os._exit(0)
        os.close(writer)

    def result(self) -> T:
        """Waits for the value. If the child failed or was killed, works here, and may raise."""
        with open(self._answer, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(self._child, 0)
        with suppress(EOFError, pickle.PickleError):
            return pickle.loads(answer)
        return self._work()
