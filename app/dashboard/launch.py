"""Opens the dashboard. Importing this module does not import Textual."""

import sys

from ...engine.control.dashboard_lock import dashboard_open
from ...engine.process.imports import frozen_imports
from ...engine.util.errors import CrenelError


def open_dashboard(run_id: str | None = None) -> None:
    """Blocks until the person leaves. Needs the main thread, with no event loop running in it."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CrenelError(
            "the dashboard needs a terminal. Without one, see `crenel list`, `crenel logs` and "
            "`crenel pending`; `crenel --help` lists every command"
        )
    with dashboard_open():
        with frozen_imports():
            import asyncio

            from .application import Dashboard

        dashboard = Dashboard(run_id)
        asyncio.run(dashboard.run_async())
    if dashboard.return_code:
        raise CrenelError("the dashboard failed. Runs and their records are not affected")
