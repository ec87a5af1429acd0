"""Plans an apply, and lays it out for the confirmation."""

from collections.abc import Callable
from functools import partial

from rich.text import Text

from ...engine.record.runs import Run
from ...engine.util.errors import CrenelError
from ...engine.util.text import first_few
from ...engine.workspace.apply import execute
from ...engine.workspace.apply.advice import can_take_branch, require_isolated, ways_past_conflict
from ...engine.workspace.apply.branches import branch_for
from ...engine.workspace.apply.log import one_at_a_time
from ...engine.workspace.apply.plan import ApplyPlan, ApplyRequest, plan_apply
from ...engine.workspace.checkpoints.store import Store
from ..controls.pager import section
from ..formatting import run_text
from ..formatting.styled_text import MUTED, hint, plain
from .confirmation import Proposal
from .undo_proposal import change_section, conflict_sections


def propose_apply(run: Run, request: ApplyRequest | None = None) -> Proposal:
    """Plans to apply a run's work; by default all of it, into its folder. It blocks."""
    folder, request = require_isolated(run), request or ApplyRequest()
    with one_at_a_time():
        plan = plan_apply(run.id, Store(), request)
    others: dict[str, tuple[str, Callable[[], Proposal]]] = {}
    if can_take_branch(plan) and (plan.is_blocked or not plan.is_empty):
        branch = branch_for(run, folder)
        to_branch = partial(propose_apply, run, ApplyRequest(branch=branch))
        others["branch"] = f"Put the work of {run_text.name(run)} on branch {branch}", to_branch
    if plan.is_blocked and not request.branch:
        skipping = partial(propose_apply, run, ApplyRequest(on_conflict="skip"))
        others["skip"] = f"Apply {run_text.name(run)}, but for its conflicts", skipping
    labels = {"branch": hint("b", "put it on a branch"), "skip": hint("s", "apply the rest")}
    hints = [labels[name] for name in others]
    if plan.is_blocked:
        ways = ways_past_conflict(run, plan)
        options = [line for how, what in ways for line in (plain(how, "cyan"), Text(f"  {what}"))]
        lines = conflict_sections(plan, [Text("  ").join(hints), Text(), *options])
        return Proposal(lines, None, ways[0][0], others)
    act = partial(_carry_out, run, plan) if plan.has_work else None
    return Proposal(_lines(plan, hints), act, "", others)


def _lines(plan: ApplyPlan, hints: list[Text]) -> list[Text]:
    notes = section("Note", (plain(note, "yellow") for note in plan.notes()))
    if not plan.has_work:
        close = hint("escape", "close", name="esc")
        return [Text.assemble("There is nothing to apply. ", close), *notes]
    yes = hint("y", "mark it as applied" if plan.is_empty else "do it")
    last = "No file is touched." if plan.request.branch else "What this replaces is saved first."
    return [
        Text("  ").join([yes, *hints, hint("escape", "cancel", name="esc")]),
        *section("Look first", (plain(line, "red") for line in plan.caution_lines())),
        *notes,
        *change_section(plan),
        Text(),
        Text(last, MUTED),
    ]


def _carry_out(run: Run, plan: ApplyPlan) -> str:
    if problems := execute.carry_out_as_agreed(plan):
        raise CrenelError(f"The apply is done, except for {first_few(problems, 3)}")
    if branch := plan.request.branch:
        return f"The work of {run_text.name(run)} is on a branch: git merge {branch}"
    return f"Applied {run_text.name(run)}: {plan.tally()} · U undoes"
