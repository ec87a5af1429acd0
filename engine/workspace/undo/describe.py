"""Describes a plan to the person who must agree to it. Every line is safe to show."""

from collections import Counter
from itertools import zip_longest

from ...record.runs import is_alive
from ...util import paths
from ...util.text import counted, escape_controls, first_few, first_lines
from ..checkpoints.changes import FileChange
from ..git.changes import describe_git
from .plan import Plan

_ACTIONS = {"created": "restore", "changed": "revert", "deleted": "remove"}


def action(write: FileChange) -> str:
    """Returns `restore` for what comes back, `revert` for what changes, or `remove`."""
    return _ACTIONS[write.verb]


def tally(plan: Plan) -> str:
    """Returns a phrase such as "2 restored, 1 removed, 1 change to git"."""
    files = Counter(action(write) for write in _shown(plan))
    past = {"restore": "restored", "revert": "reverted", "remove": "removed"}
    parts = [f"{files[name]} {word}" for name, word in past.items() if files[name]]
    if git := describe_git(plan.git):
        parts.append(f"{counted(len(git), 'change')} to git")
    return ", ".join(parts) or "nothing"


def changes(plan: Plan, most: int | None = None) -> list[tuple[str, str]]:
    """Lists what the plan would do to the first `most` paths, and then to git.

    Each item is an `action`, `git` or nothing, and a line that starts with that word.
    """
    writes = _shown(plan)
    lines = [f"{action(w):<8}{w.path}{'/' * w.is_of_folder}" for w in writes]
    found = [*zip_longest(map(action, writes[:most]), first_lines(lines, most), fillvalue="")]
    found += (("git", f"git     {line}") for line in describe_git(plan.git))
    return [(name, escape_controls(line)) for name, line in found]


def conflicts(plan: Plan, most: int | None = None) -> list[str]:
    """Lists the first `most` files that conflict, with the reason, and then git's conflicts."""
    lines = [f"{conflict.path} {conflict.reason}" for conflict in plan.files.conflicts]
    return [*map(escape_controls, first_lines(lines, most) + plan.git_conflicts)]


def notes(plan: Plan, most: int = 20) -> list[str]:
    """Lists what else one should know first: doubtful changes, and all that stays as it is."""
    files = plan.files
    named = {
        "these changes may have come from outside the sandbox": plan.unknown,
        "later edits are saved and then overwritten in": files.overwritten,
        "left as they are, because of a conflict": [each.path for each in files.conflicts],
        "cannot be restored, since no copy was saved": files.lost,
        "changed, but in no checkpoint": plan.left_out,
        "not removed, since they hold something else": sorted(files.staying),
        "restored without the setuid or setgid bit": files.without_set_id,
    }
    lines = [f"{heading}: {first_few(names, most)}" for heading, names in named.items() if names]
    lines += (
        f"git is left as it is: {escape_controls(conflict)}" for conflict in plan.git_conflicts
    )
    if plan.outside:
        lines.append(f"changes from outside stay, in {counted(plan.outside, 'file')}")
    if not plan.is_empty and is_alive(paths.run_dir(plan.history.run_id)):
        lines.append("the run is still live, and its command is not told of this")
    return lines


def _shown(plan: Plan) -> list[FileChange]:
    """Returns the writes, less the folders that merely come or go with what is in them."""
    writes = plan.files.writes
    parents = {write.path.rpartition("/")[0] for write in writes}
    return [w for w in writes if not (w.is_of_folder and w.verb != "changed" and w.path in parents)]
