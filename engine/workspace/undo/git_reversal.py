"""Works out the changes that take some changes to git back."""

from ..checkpoints.changes import GitChange
from ..git import revert
from ..git.changes import net

_BRANCHES = "refs/heads/"


def reversed_git(changes: list[GitChange]) -> tuple[list[GitChange], list[str]]:
    """Returns the changes that take these back, and the conflicts.

    A name goes back no further than the value that someone else last gave it. For a branch that is
    a conflict, since the files go back all the way.
    """
    backwards: dict[tuple[str, str, str], GitChange] = {}
    interrupted: set[tuple[str, str, str]] = set()
    for change in reversed(changes):
        key = change[:3]
        later = backwards.get(key, change._replace(old=change.new))
        if later.new != change.new:
            interrupted.add(key)
        if key not in interrupted:
            backwards[key] = later._replace(new=change.old)
    conflicts = [
        f"{name.removeprefix(_BRANCHES)} was moved from outside, between two of the run's changes"
        for _, kind, name in sorted(interrupted)
        if kind == "ref" and (name == "HEAD" or name.startswith(_BRANCHES))
    ]
    git = net(backwards.values())
    return git, conflicts + (revert.conflicts(git) if git else [])
