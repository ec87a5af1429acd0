"""Asks, when an isolated run ends at a terminal, whether to apply its work, see it or keep it."""

import shlex
import sys
import termios
from contextlib import suppress

from ..engine.record.runs import Run, is_alive
from ..engine.util.errors import CrenelError
from ..engine.workspace.apply.log import one_at_a_time
from ..engine.workspace.apply.plan import ApplyRequest, plan_apply
from ..engine.workspace.apply.unapplied import has_unapplied_work
from ..engine.workspace.checkpoints.store import Store
from ..engine.workspace.diff.review import diffs_of
from .commands import apply
from .commands.diff import print_for_people
from .messages import can_ask, read_answer, say


def offer_apply(run: Run) -> None:
    """Offers an ended run's unapplied work. Nothing that happens here changes its exit code."""
    if not can_ask() or is_alive(run.folder) or not has_unapplied_work(run.id):
        return
    with suppress(KeyboardInterrupt):
        try:
            _offer(run)
        except (CrenelError, OSError) as error:
            say(str(error))
    if has_unapplied_work(run.id):
        say(f"the work is kept in the run's copy: `crenel apply {shlex.quote(run.label)}`")


def _offer(run: Run) -> None:
    store = Store()
    with one_at_a_time():
        plan = plan_apply(run.id, store, ApplyRequest())
    apply.describe(run, plan)
    while plan.has_work and (answer := _choose()) != "keep":
        if answer == "apply":
            apply.carry_out(run, plan)
            return
        for file in diffs_of(plan.work.files, store):
            print_for_people(file, sys.stderr)


def _choose() -> str:
    """Asks until the answer is one of the three. Enter alone keeps, as does the end of input."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Keys that were meant for the command.
    while True:
        word = read_answer("[a]pply, see the [d]iff, or [k]eep for later? [k]") or ""
        if found := [each for each in ("keep", "apply", "diff") if each.startswith(word)]:
            return found[0]
