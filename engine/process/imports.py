"""Makes large imports cheaper."""

import gc
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def frozen_imports() -> Generator[None]:
    """Keeps the garbage collector away from what a block imports.

    Modules last, so it need never look at their objects: not while they are made, not later, and
    not at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
