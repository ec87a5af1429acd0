"""Asks, when an isolated run ends at a terminal, whether to apply its work, see it or keep it."""

import os
import shlex
import sys
import termios
from contextlib import suppress
from functools import partial

from ..engine.record.runs import Run, is_alive
from ..engine.util.errors import CrenelError
from ..engine.workspace.apply.plan import ApplyPlan, ApplyRequest
from ..engine.workspace.apply.unapplied import has_unapplied_work
from ..engine.workspace.diff.review import diffs_of
from .commands import apply
from .commands.diff import print_for_people
from .messages import can_ask, read_answer, say


def offer_apply(run: Run) -> None:
    """Offers an ended run's unapplied work. Nothing that happens here changes its exit code."""
    can_offer = can_ask() and _is_in_foreground() and not is_alive(run.folder)
    if not (can_offer and has_unapplied_work(run.id)):
        return
    with suppress(KeyboardInterrupt):
        try:
            apply.propose(run, ApplyRequest(), partial(apply.describe, run), _is_agreed)
        except (CrenelError, OSError) as error:
            say(str(error))
    if has_unapplied_work(run.id):
        say(f"the work is kept in the run's copy: `crenel apply {shlex.quote(run.label)}`")


def _is_in_foreground() -> bool:
    """Returns whether a question can be asked without stopping a job that is in the background."""
    with suppress(OSError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def _is_agreed(plan: ApplyPlan) -> bool:
    while (answer := _choose()) == "diff":
        for file in diffs_of(plan.work.files, plan.contents.store):
            print_for_people(file, sys.stderr)
    return answer == "apply"


def _choose() -> str:
    """Asks until the answer is one of the three. Enter alone keeps, as does the end of input."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Keys that were meant for the command.
    while True:
        word = read_answer("[a]pply, see the [d]iff, or [k]eep for later? [k]") or ""
        if found := [each for each in ("keep", "apply", "diff") if each.startswith(word)]:
            return found[0]
