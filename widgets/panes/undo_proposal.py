"""Plans an undo or a redo, and lays it out for the confirmation."""

import shlex
from functools import partial

from rich.text import Text

from ...engine.util.errors import CrenelError
from ...engine.util.text import first_few
from ...engine.workspace.apply.undo_target import to_redo, to_undo
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.diff.timeline import Selection
from ...engine.workspace.undo.execute import carry_out
from ...engine.workspace.undo.plan import Plan, plan_redo, plan_undo
from ..controls.pager import section
from ..formatting.styled_text import MUTED, badge, hint, plain
from .confirmation import LISTED, Proposal

_COLOURS = {
    **dict.fromkeys(("restore", "create"), "green"),
    **dict.fromkeys(("revert", "change"), "yellow"),
    **dict.fromkeys(("remove", "delete"), "red"),
    **dict.fromkeys(("git", "commit"), "magenta"),
}


def propose_undo(run_id: str, selection: Selection | None) -> Proposal:
    """Plans to undo the selection, or without one to redo. It blocks."""
    if selection:
        history, chosen = to_undo(run_id, selection)
        plan = plan_undo(history, Store(), chosen)
    else:
        plan = plan_redo(to_redo(run_id), Store())
    command = _command(plan, selection) if plan.is_blocked else ""
    act = partial(_carry_out, plan) if plan.has_work else None
    title = f"{plan.kind.title()} the apply to {plan.history.workspace}" if plan.is_of_apply else ""
    return Proposal(_lines(plan, command), act, command, title=title)


def change_section(plan: Plan) -> list[Text]:
    """Lists what a plan would do, under its tally."""
    changes: list[Text] = []
    for action, line in plan.change_lines(LISTED):
        changes.append(plain(line))
        changes[-1].stylize(_COLOURS.get(action, MUTED), 0, len(action) or None)
    return section(f"Will be: {plan.tally()}", changes)


def conflict_sections(plan: Plan, options: list[Text]) -> list[Text]:
    close = hint("escape", "close", name="esc")
    return [
        Text.assemble(badge("CONFLICT", "red"), " Nothing was changed. ", close),
        *section("Conflicts", (plain(line, "red") for line in plan.conflict_lines(LISTED))),
        *section("Your options", options),
    ]


def _carry_out(plan: Plan) -> str:
    """Returns what it did, or raises CrenelError."""
    if problems := carry_out(plan):
        raise CrenelError(f"The {plan.kind} is done, except for {first_few(problems, 3)}")
    return (
        f"Undone: {plan.tally()} · X redoes" if plan.kind == "undo" else f"Redone: {plan.tally()}"
    )


def _command(plan: Plan, selection: Selection | None) -> str:
    """Returns the same for a shell, with an option that gets past a conflict."""
    step, after, paths, *_ = selection or Selection()
    words = ["crenel", plan.kind, plan.history.run_id[:8], "--on-conflict=skip"]
    words += [f"--step={step}"] if step else [f"--to={after}"] if after else []
    folder = plan.history.origin or plan.history.workspace
    words += ["--", *(str(folder / path) for path in paths)] if paths else []
    return shlex.join(words)


def _lines(plan: Plan, command: str) -> list[Text]:
    close = hint("escape", "cancel" if plan.has_work else "close", name="esc")
    if plan.is_blocked:
        ways = [
            Text("If a later step is the cause, undo that one first."),
            Text("This leaves those as they are, and does the rest:"),
            plain(command, "cyan"),
            Text("With overwrite for skip, it saves the later edits and then replaces them."),
        ]
        return conflict_sections(plan, ways)
    notes = [plain(note, "yellow") for note in plan.notes()]
    if not plan.has_work:
        return [Text.assemble("There is nothing to undo. ", close), *section("Note", notes)]
    return [
        Text.assemble(hint("y", "do it"), "  ", close),
        *section("Note", notes),
        *change_section(plan),
        Text(),
        Text("What this replaces is saved first.", MUTED),
    ]
