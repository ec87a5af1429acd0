"""Writes what the summary at a run's exit says about the workspace."""

from collections import Counter
from pathlib import PurePath

from ...guest.exclusions import is_git
from ...util.text import counted, first_few
from ..checkpoints.changes import is_unread, same_content
from ..checkpoints.history import History
from ..checkpoints.store import Store
from ..messages import WorkspaceFinished
from .review import FileDiff, Review
from .timeline import EVERYTHING

# The run's net lines are counted afresh only up to so many files and bytes.
_RECOUNT_FILES, _RECOUNT_BYTES = 2000, 20_000_000


def summarise(history: History, store: Store) -> WorkspaceFinished:
    review, short_id = Review(history, store), history.run_id[:8]
    files, git = review.files(), review.git_lines()
    verbs = Counter[str](file.verb for file in files)
    counts = {verb: verbs[verb] for verb in ("created", "changed", "deleted")}
    lines: list[str] = []
    if files:
        tally = ", ".join(f"{number} {verb}" for verb, number in counts.items() if number)
        lines.append(f"files: {tally}{_line_counts(review, files)}")
    if git:
        lines.append(f"git: {first_few(git, 3)}")
    if risky := [file.path for file in files if file.may_auto_run]:
        risky.sort(key=lambda path: path.count("/"))
        lines.append(f"your tools may run these, so review them first: {first_few(risky)}")
    left_out = review.timeline.left_out(EVERYTHING)
    if history.origin:  # The summary says how to apply, since that concerns earlier runs too.
        left_out = [path for path in left_out if not is_git(PurePath(path).name)]
        lines += [f"changed, and not brought by apply: {first_few(left_out)}"] * bool(left_out)
        return WorkspaceFinished(files=counts, lines=lines)
    if unsaved := left_out + _lost(files, store):
        lines.append(f"changed, and cannot be undone: {first_few(unsaved)}")
    if others := _others(review, files):
        lines.append(others)
    if files or git:
        lines.append(f"review → crenel diff {short_id}; take back → crenel undo {short_id}")
    return WorkspaceFinished(files=counts, lines=lines)


def _line_counts(review: Review, files: list[FileDiff]) -> str:
    steps = review.timeline.steps
    added, removed, note = sum(s.added for s in steps), sum(s.removed for s in steps), ""
    # The steps' own counts add up to the run's unless a file changed in more than one.
    if sum(step.files for step in steps) != len(files):
        sides = (s for f in files[:_RECOUNT_FILES] for s in (f.old, f.new) if not f.is_unread)
        if len(files) <= _RECOUNT_FILES and sum(s.size for s in sides if s) <= _RECOUNT_BYTES:
            added, removed = sum(f.counts[0] for f in files), sum(f.counts[1] for f in files)
        else:
            note = " over all steps"
    return f" (+{added} -{removed} lines{note})" if added or removed else ""


def _lost(files: list[FileDiff], store: Store) -> list[str]:
    """Returns the files whose old content is neither in the store nor still in the workspace."""
    unread = [(file, file.old) for file in files if file.old and is_unread(file.old)]
    present = {file.new.content for file in files if file.new} if unread else set[str]()
    return [
        file.path
        for file, old in unread
        if not (old.content in present or same_content(old, file.new) or store.has(old.content))
    ]


def _others(review: Review, files: list[FileDiff]) -> str:
    """Returns the line about changes from outside and of unknown origin, or an empty one."""
    parts: list[str] = []
    if outside := len(review.timeline.from_outside(EVERYTHING)):
        parts.append(f"{counted(outside, 'file')} changed from outside, which undo leaves alone")
    if unknown := sum(file.by == "unknown" for file in files):
        parts.append(f"{unknown} of the run's files may have been changed from outside")
    return "; ".join(parts)
