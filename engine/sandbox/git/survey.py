"""Looks through the writable folders in a child, on another core, while the sandbox starts."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class Survey:
    """Make it before there is a thread or a loop."""

    def __init__(self, look: Callable[[], list[Path]]) -> None:
        self._look = look
        self._answer = answer = os.memfd_create("survey")
        self._child = os.fork()
        if not self._child:
            try:
                gc.disable()  # Garbage could close a descriptor whose number was given out again.
                os.closerange(3, answer)  # The run's client waits for the last holder of its line.
                os.write(answer, pickle.dumps(look()))
            finally:
                os._exit(0)

    def result(self) -> list[Path]:
        os.waitpid(self._child, 0)
        with open(self._answer, "rb") as answer, suppress(EOFError, pickle.PickleError):
            answer.seek(0)
            return pickle.load(answer)
        return self._look()  # The child was killed.
