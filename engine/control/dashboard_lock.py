"""Tells whether a dashboard is open, and so whether anyone could answer a pending approval.

Each dashboard holds a shared lock on one file. The kernel drops it when the dashboard dies, and a
run that starts later sees it before its first request.
"""

from contextlib import AbstractContextManager

from ..util import paths

_DASHBOARDS = "dashboards.lock"
# A run looks by trying that lock. Runs take turns, or one would take another for a dashboard.
_TURN = "dashboards-look.lock"


def dashboard_open() -> AbstractContextManager[None]:
    return paths.locked(paths.make_private(paths.state_dir()) / _DASHBOARDS, shared=True)


def any_dashboard() -> bool:
    folder = paths.make_private(paths.state_dir())
    try:
        with paths.locked(folder / _TURN), paths.locked(folder / _DASHBOARDS, wait=False):
            return False
    except BlockingIOError:
        return True
