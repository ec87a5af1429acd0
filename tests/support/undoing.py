"""Short forms for the tests of undo. `run` is a `Steps`."""

import io
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout

from crenel.app.cli import dispatch
from crenel.engine.workspace.diff.review import Review
from crenel.engine.workspace.diff.timeline import Selection
from crenel.engine.workspace.undo import execute
from crenel.engine.workspace.undo.plan import plan_redo, plan_undo


def crenel_in_process(*arguments, cwd):
    """Runs a command as the `crenel` fixture does, without the cost of a new interpreter."""
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with chdir(cwd), redirect_stdout(out), redirect_stderr(err):
        code = dispatch([*map(str, arguments)])
    texts = (each.buffer.getvalue().decode() for each in (out, err))
    return subprocess.CompletedProcess(arguments, code, *texts)


def shell(run, script):
    subprocess.run(["sh", "-ec", script], cwd=run.workspace, check=True)


def words(run, path="src/a.txt"):
    return " ".join((run.workspace / path).read_text().split())


def undo(run, on_conflict="stop", **selection):
    plan = plan_undo(run.history, run.store, Selection(**selection), on_conflict)
    assert execute.carry_out(plan) == []
    return plan


def redo(run):
    assert execute.carry_out(plan_redo(run.history, run.store)) == []


def undone(run):
    return [each.undone for each in Review(run.history, run.store).steps()]
