"""Work that a child does on another core, while a run starts."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import suppress


class ForkFuture[T]:
    """Make it before there is a thread or a loop. The child is a fork: see `children`."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._answer, writer = os.pipe()
        self._child = os.fork()
        if not self._child:
            try:
                gc.disable()  # Garbage could close a descriptor whose number was given out again.
                os.closerange(3, writer)  # The run's client waits for the last holder of its line.
                with open(writer, "wb") as answer:
                    pickle.dump(work(), answer)
            finally:
                os._exit(0)
        os.close(writer)

    def result(self) -> T:
        """If the child failed or was killed, the work is done again here, and may raise."""
        with open(self._answer, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(self._child, 0)
        with suppress(EOFError, pickle.PickleError):
            return pickle.loads(answer)
        return self._work()
