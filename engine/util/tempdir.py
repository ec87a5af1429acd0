"""Makes a temporary folder for one command, even in a place that the system never clears."""

import signal
import sys
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from . import paths

_ENDINGS = (signal.SIGHUP, signal.SIGTERM)


@contextmanager
def scratch_folder(purpose: str, within: Path | None) -> Generator[Path]:
    """Yields a new folder, and removes it afterwards, even on SIGHUP or SIGTERM."""
    with ExitStack() as undo:
        for number in _ENDINGS:
            undo.callback(signal.signal, number, signal.signal(number, _unwind))
        folder = Path(mkdtemp(prefix=f"crenel-{purpose}-", dir=within)).resolve()
        undo.callback(paths.remove_tree, folder)
        yield folder


def _unwind(number: int, _frame: object) -> None:
    for each in _ENDINGS:  # A hang-up comes from both the shell and the kernel.
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)
