"""Tells whether a dashboard is open, and so whether anyone could answer a pending approval.

Each dashboard holds a shared lock on one file. The kernel drops it when the dashboard dies, and a
run that starts later sees it before its first request.
"""

import fcntl
from collections.abc import Generator
from contextlib import contextmanager

from ..util import paths

_DASHBOARDS = "dashboards.lock"
# A run looks by trying that lock. Runs take turns, or one would take another for a dashboard.
_TURN = "dashboards-look.lock"


@contextmanager
def _locked(name: str, how: int) -> Generator[None]:
    with (paths.make_private(paths.state_dir()) / name).open("a+b") as file:
        fcntl.flock(file, how)
        yield


@contextmanager
def dashboard_open() -> Generator[None]:
    with _locked(_DASHBOARDS, fcntl.LOCK_SH):
        yield


def any_dashboard() -> bool:
    try:
        with _locked(_TURN, fcntl.LOCK_EX), _locked(_DASHBOARDS, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
