"""Offers an isolated run's work once its terminal has given the summary."""

import signal

from ..engine.record import runs
from ..engine.util import paths
from .terminal.attachment import interactive


def offer_work(run_id: str) -> None:
    """Does nothing for a shared or live run, or where the terminal is not Crenel's alone."""
    if not interactive() or "copy_id" not in (run := runs.load(paths.run_dir(run_id))).metadata:
        return
    from .apply_prompt import offer_apply

    # Until now these were passed on to the command.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH):
        signal.signal(number, signal.SIG_DFL)
    offer_apply(run)
