"""Short forms for the tests of undo. `run` is a `Steps`."""

import subprocess

from crenel.engine.workspace.diff.review import Review
from crenel.engine.workspace.diff.timeline import Selection
from crenel.engine.workspace.undo import execute
from crenel.engine.workspace.undo.plan import plan_redo, plan_undo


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
