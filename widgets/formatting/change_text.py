"""Formats steps, changed files and moved refs for the changes view."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from ...engine.record.text_formats import time_of_day
from ...engine.util.clock import timestamp
from ...engine.util.text import counted
from ...engine.view.steps import Group, Note, StepEntry
from .styled_text import MUTED, ROW_LIMIT, fit, joined, plain, spread

if TYPE_CHECKING:  # Importing these would delay the first screen.
    from ...engine.workspace.checkpoints.changes import Step
    from ...engine.workspace.diff.review import FileDiff

LINE_COLOURS = {"added": "green", "removed": "red", "hunk": "cyan", "note": MUTED}

_LETTERS = {"created": ("A", "green"), "changed": ("M", "yellow"), "deleted": ("D", "red")}
_UNDONE = {"no": "", "partly": "part undone", "yes": "undone"}
_NOTE_COLOURS = {"git": "magenta", "folder": "blue", "left out": "yellow"}
_WARNINGS = {
    "unknown": "This change may have come from outside the sandbox",
    "outside": "This change came from outside the sandbox, so undo leaves it alone",
}


def line_counts(added: int, removed: int) -> Text:
    parts = [(f"+{added:,}", "green") if added else "", (f"-{removed:,}", "red") if removed else ""]
    return joined(parts, " ")


def group_row(group: Group, folded: bool, width: int) -> Text:
    handle = " " if not group.entries else "▸" if folded else "▾"
    named = not group.outside and (not group.step or group.step.tool_calls)
    title = plain(group.title, "bold" if named and group.undone != "yes" else MUTED)
    number = f"{group.number} " if group.number else ""
    facts = [
        _undone(group.undone),
        (counted(group.files, "file"), MUTED) if group.files and (folded or not group.step) else "",
        line_counts(group.step.added, group.step.removed) if group.step else "",
    ]
    left = Text.assemble((f"{handle} ", MUTED), (number, "bold cyan"), title)
    return _sides(left, joined(facts, " "), width)


def entry_row(entry: StepEntry, counts: tuple[int, int] | None, width: int) -> Text:
    if isinstance(entry, Note):
        return fit(Text.assemble("    ", _note(entry)), width)
    author = (entry.by, "yellow") if entry.by != "command" else ""
    unread = ("not read", "yellow") if entry.is_unread else ""
    facts = joined([_undone(entry.undone), author, unread, line_counts(*counts or (0, 0))], " ")
    path = _path(entry, max(width - facts.cell_len, width // 2 - 4) - 7)
    return _sides(Text.assemble("    ", _LETTERS[entry.verb], " ", path), facts, width)


def group_heading(group: Group) -> list[Text]:
    """Returns what a group is, and then a line for each of its tool calls."""
    step, at = group.step, ""
    name = f"Step {group.number}" if group.number else group.title
    if step:
        at = time_of_day(timestamp(step.time))[:8]
    facts = [
        (name, "bold"),
        _undone(group.undone),
        counted(group.files, "file") if group.files else "",
        line_counts(step.added, step.removed) if step else "",
        (at, MUTED) if at else "",
    ]
    return [
        joined(facts),
        *(plain(call.label, "cyan") for call in (step.tool_calls if step else ())),
    ]


def entry_heading(entry: StepEntry) -> list[Text]:
    """Returns the lines that stand above an entry's diff."""
    if isinstance(entry, Note):
        why = Text("The checkpoints leave this folder out, so undo cannot restore it", "yellow")
        return [_note(entry), why] if entry.kind == "left out" else [_note(entry)]
    verb = entry.verb, _LETTERS[entry.verb][1]
    warnings = [_WARNINGS.get(entry.by, "")]
    if entry.may_auto_run:
        warnings.append("Your tools may run this file")
    name = joined([plain(entry.path, "bold underline"), verb, _undone(entry.undone)])
    return [name, *(Text(warning, "yellow") for warning in warnings if warning)]


def rule(file: "FileDiff | None", width: int) -> Text:
    """Returns the line above a diff, which names a file whose heading has scrolled away."""
    name = Text.assemble("─ ", _path(file, width - 4), " ") if file else Text()
    name.stylize(MUTED, 0, 1)
    return Text.assemble(name, ("─" * (width - name.cell_len), MUTED))


def span_mark(steps: Sequence["Step"]) -> Text:
    """Returns what the span tree says beside a tool call that is tied to these steps."""
    added, removed = sum(step.added for step in steps), sum(step.removed for step in steps)
    more = f"–{steps[-1].number}" if len(steps) > 1 else ""
    return step_mark(f"{steps[0].number}{more}", added, removed)


def step_mark(number: object, added: int, removed: int) -> Text:
    return joined([plain(f"step {number}", "bold yellow"), line_counts(added, removed)], " ")


def file_name(verb: str, path: str) -> Text:
    return Text.assemble(_LETTERS[verb], " ", plain(path))


def _sides(left: Text, right: Text, width: int) -> Text:
    """Puts two texts on one line, and leaves the left one about half of the width at least."""
    right.truncate(width // 2 + 4, overflow="ellipsis")
    return spread(left, right, width) if right else fit(left, width)


def _path(file: "FileDiff", width: int) -> Text:
    """Formats a file's path. A long one loses its start, since its end tells more."""
    path = plain(file.path[-ROW_LIMIT:], MUTED if file.undone == "yes" else "")
    path.stylize(MUTED, 0, path.plain.rfind("/") + 1)
    if path.cell_len <= width:
        return path
    start = max(len(path) - width, 0)
    while start < len(path) - 1 and path[start:].cell_len >= width:
        start += 1
    return Text.assemble(("…", MUTED), path[start:])


def _note(note: Note) -> Text:
    return Text.assemble((note.kind, _NOTE_COLOURS[note.kind]), " ", plain(note.text))


def _undone(degree: str) -> Text:
    return Text(_UNDONE[degree], "bold magenta")
