"""Joins, selects and describes the changes that a run made to the host's repositories."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...util.text import clip, escape_controls
from ..checkpoints.changes import GitChange
from .config import HostGit
from .directory import Directory
from .repositories import configured_work_tree, linked_work_tree
from .sync import refs
from .sync.state import UNBORN

REPOSITORY = "repository"
"""The kind of change that gives the user a new git directory, as a copy of the one named."""
OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge/head-name": "rebase",
    "rebase-apply/next": "rebase or am",
    "sequencer/head": "cherry-pick or revert",
    "BISECT_START": "bisect",
}


def net(changes: Iterable[GitChange]) -> list[GitChange]:
    """Joins the changes to each name into one, and drops those that change nothing."""
    joined: dict[tuple[str, str, str], GitChange] = {}
    for change in changes:
        first = joined.get(change[:3], change)
        joined[change[:3]] = first._replace(new=change.new)
    return [change for change in joined.values() if change.old != change.new]


def is_work(change: GitChange) -> bool:
    """Tells whether a change holds commits that only an apply would bring to the user."""
    _, kind, name, _, new = change
    if new is None or refs.target(new):
        return False
    is_named = name == "HEAD" or name.startswith(("refs/heads/", "refs/tags/", "refs/notes/"))
    return kind == "stash" or (kind == "ref" and is_named)


def describe_git(changes: list[GitChange]) -> list[str]:
    """Returns short lines for people, such as `main: 1a2b3c4 → 5d6e7f8`."""
    described: list[str] = []
    repositories = by_repository(changes)
    for common, own in repositories.items():
        found = [_line(change) for change in sorted(own, key=_importance)]
        if entries := [change.name for change in own if change.kind == "index"]:
            found.append(f"index: {entries[0] if len(entries) == 1 else f'{len(entries)} paths'}")
        name = common.parent.name if common.name == ".git" else common.name
        prefix = f"{name}: " if len(repositories) > 1 else ""
        described += (escape_controls(prefix + line) for line in dict.fromkeys(found) if line)
    return described


def for_paths(changes: list[GitChange], paths: list[Path]) -> list[GitChange]:
    """Returns the changes to index entries at or under some absolute paths."""
    entries = [change for change in changes if change.kind == "index"]
    tops = {git_dir: work_tree_of(Path(git_dir)) for git_dir in {each.git_dir for each in entries}}
    wanted = {*map(str, paths)}

    def is_wanted(path: str) -> bool:
        while path and path not in wanted:
            path = path.rpartition("/")[0]
        return bool(path)

    return [each for each in entries if is_wanted(f"{tops[each.git_dir]}/{each.name}")]


def by_repository(changes: list[GitChange]) -> dict[Path, list[GitChange]]:
    """Returns the net changes, grouped by common git directory."""
    commons = {
        git_dir: _common_dir(Path(git_dir)) for git_dir in {each.git_dir for each in changes}
    }
    grouped: dict[Path, list[GitChange]] = {}
    for change in net(changes):
        grouped.setdefault(commons[change.git_dir], []).append(change)
    return grouped


def _common_dir(git_dir: Path) -> Path:
    """Returns the common git directory, even of a worktree that has been removed."""
    is_linked = git_dir.parent.name == "worktrees" and not (git_dir / "objects").exists()
    return git_dir.parent.parent if is_linked else git_dir


def work_tree_of(git_dir: Path) -> Path:
    """Returns a real git directory's work tree, or the directory itself if it has none."""
    if linked := linked_work_tree(directory := Directory(git_dir), git_dir):
        return linked
    if git_dir.name == ".git":
        return git_dir.parent
    with suppress(OSError):
        config = b"\n".join(directory.read(name) or b"" for name in ("config", "config.worktree"))
        return configured_work_tree(git_dir, HostGit(git_dir).entries(config)) or git_dir
    return git_dir


def _importance(change: GitChange) -> int:
    prefixes = ("refs/heads/", "HEAD", "refs/tags/", "")
    rank = next(at for at, prefix in enumerate(prefixes) if change.name.startswith(prefix))
    return rank if change.kind == "ref" else len(prefixes) - 2


def _line(change: GitChange) -> str:
    """Returns the line that describes a change, which is empty if it is not worth one."""
    git_dir, kind, name, old, new = change
    if kind == "ref" and refs.SYMBOLIC + UNBORN in (old, new):
        verb = "emptied" if new == refs.SYMBOLIC + UNBORN else "added"
        return f"worktree {Path(git_dir).name}: {verb}"
    verb = "removed" if new is None else "added" if old is None else "changed"
    if kind == "ref" and name not in refs.PSEUDO_REFS and not name.startswith(refs.PER_WORKTREE):
        label = f"tag {refs.short(name)}" if name.startswith("refs/tags/") else refs.short(name)
        if old and new:
            return f"{label}: {short_value(old)} → {short_value(new)}"
        return (
            f"{label}: created at {short_value(new)}"
            if new
            else f"{label}: deleted, was {short_value(old)}"
        )
    if kind == REPOSITORY:
        return f"{name}: created, without the run's hooks" if new else f"{name}: stays"
    if kind == "stash":
        return f"stash {verb}: {clip(new or old or name, 60)}"
    if kind == "operation" and name in OPERATIONS and verb != "changed":
        return f"{OPERATIONS[name]}: {'ended' if new is None else 'unfinished'}"
    if kind == "config":
        return f"{name.partition(':')[2]}: {verb}"
    return f"sparse checkout: {verb}" if kind == "file" else ""


def short_value(value: str | None) -> str:
    if target := refs.target(value):
        return refs.short(target)
    return value[:7] if value else "absent"
