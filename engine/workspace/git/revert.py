"""Applies recorded git changes to the host's repositories, as `undo` and `redo` do."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...util.errors import CrenelError
from ...util.text import clip, escape_controls
from ..checkpoints.changes import GitChange
from .command import GitError, lines, reason
from .directory import Busy, Directory
from .sync import refs
from .sync.state import UNBORN, Key, KeyKind, Updates, common_of, is_shared, select

if TYPE_CHECKING:
    from .sync.host_repository import HostRepository

# Seconds for which the user's git may hold a lock.
_PATIENCE = 5
# Git rewrites these as it goes, so a later value is left as it is and is no conflict.
_INCIDENTAL = (*refs.PSEUDO_REFS, "refs/remotes/", "refs/prefetch/")
_OPERATIONS = {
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


def conflicts(changes: list[GitChange]) -> list[str]:
    """Returns a sentence for each reason why `apply` would fail."""
    found: list[str] = []
    for common, own in _by_repository(changes).items():
        try:
            found += _plan(_open(common, own), own)[1]
        except (GitError, OSError) as error:
            found.append(f"{common} cannot be read: {reason(error)}")
    return [*map(escape_controls, found)]


def apply(changes: list[GitChange], reason: str) -> None:
    """Makes the changes that are not yet made. `reason` goes into the reflogs."""
    for common, own in _by_repository(changes).items():
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                _apply(_open(common, own), own, reason)
                break
            except (Busy, GitError, OSError) as error:
                if not isinstance(error, Busy) or time.monotonic() > deadline:
                    raise _failure(common, error) from None
                time.sleep(0.05)


def describe(changes: list[GitChange]) -> list[str]:
    """Returns short lines for people, such as `main: 1a2b3c4 → 5d6e7f8`."""
    described: list[str] = []
    repositories = _by_repository(changes)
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
    tops = {git_dir: _work_tree(Path(git_dir)) for git_dir in {each.git_dir for each in entries}}
    wanted = tuple(f"{path}/" for path in paths)
    return [each for each in entries if f"{tops[each.git_dir]}/{each.name}/".startswith(wanted)]


def _by_repository(changes: list[GitChange]) -> dict[Path, list[GitChange]]:
    commons = {git_dir: common_of(Path(git_dir)) for git_dir in {each.git_dir for each in changes}}
    grouped: dict[Path, list[GitChange]] = {}
    for change in net(changes):
        grouped.setdefault(commons[change.git_dir], []).append(change)
    return grouped


def _open(common: Path, changes: list[GitChange]) -> "HostRepository":
    from .config import HostGit
    from .sync.discovery import is_repository, read_layout
    from .sync.host_repository import HostRepository

    if not is_repository(common):
        raise GitError("it is no longer a repository")
    git_dirs = sorted({Path(each.git_dir) for each in changes})
    git = HostGit(_work_tree(git_dirs[0]))
    shown: dict[Path, Path | None] = {
        each: None for each in git_dirs if os.path.exists(each / "HEAD")
    }
    host = HostRepository(read_layout(common, shown, git), git, None, None)
    host.state = host.read()
    return host


def _plan(host: "HostRepository", changes: list[GitChange]) -> tuple[Updates, list[str]]:
    """Returns what is still to be written, and the conflicts."""
    from .sync.host_repository import objects_of
    from .sync.incoming_checks import ref_clashes

    common, updates, found = host.layout.common, dict[Key, str | None](), list[str]()
    shown = {checkout.git_dir for checkout in host.layout.shown}
    elsewhere = {name: git_dir for git_dir, name in host.branches_in_use() if git_dir not in shown}
    for git_dir, kind, name, old, new in changes:
        key: Key = common if is_shared(kind, name) else Path(git_dir), cast(KeyKind, kind), name
        is_gone = not is_shared(kind, name) and key[0] not in shown
        # A worktree that the run added keeps its `HEAD`, and git prunes it once its folder is gone.
        if (
            is_gone
            or (name == "HEAD" and kind == "ref" and not new)
            or (now := host.state.get(key)) == new
        ):
            continue
        if now == old and name in elsewhere and kind == "ref":
            found.append(f"{refs.short(name)} is checked out in {_work_tree(elsewhere[name])}")
        elif now == old:
            updates[key] = new
        elif kind == "index":
            found.append(f"{name} has been staged or unstaged since")
        elif kind == "ref" and not name.startswith(_INCIDENTAL):
            found.append(
                f"{refs.short(name)} has moved since: it is {_value(now)}, not {_value(old)}"
            )
        elif kind == "operation" and now is not None and name in _OPERATIONS:
            found.append(f"another {_OPERATIONS[name]} is under way")
    found += [
        f"another ref is in the way of {name}" for name in ref_clashes(host.state, common, updates)
    ]
    for git_dir, index in host.state.indexes.items():
        found += [
            f"another staged path is in the way of {p}"
            for p in index.clashes(select(updates, "index", git_dir))
        ]
    needs = [(oid, key) for key, value in updates.items() for oid in objects_of(key, value)]
    present = _types(host, {oid for oid, _ in needs})
    for oid, key in (each for each in needs if each[0] not in present):
        if key[1] == "ref" and key[2] in refs.PSEUDO_REFS:
            del updates[key]
        elif key[1] != "index" or not host.layout.is_partial:
            found.append(f"git has pruned {oid[:7]}, which {refs.short(key[2])} needs")
    return updates, found


def _apply(host: "HostRepository", changes: list[GitChange], reason: str) -> None:
    from .sync.host_repository import objects_of

    updates, found = _plan(host, changes)
    if found:
        raise GitError(found[0])
    types = _types(host, {oid for key in updates for oid in objects_of(key, host.state.get(key))})
    updates = _with_stash_in_order(host, updates)
    host.apply(updates, None, dict.fromkeys(updates, reason), types, [])


def _with_stash_in_order(host: "HostRepository", updates: Updates) -> Updates:
    """Puts a restored stash entry under those that are newer, by pushing those again."""
    common = host.layout.common
    changed = select(updates, "stash", common)
    if not any(message is not None for message in changed.values()):
        return updates
    merged = host.state.of_kind(common, "stash") | changed
    entries = [oid for oid, message in merged.items() if message is not None]
    listing = host.git().run(
        "rev-list", "--no-walk", "--timestamp", "--stdin", stdin=lines(entries)
    )
    times = {oid: int(time) for time, oid in map(str.split, listing.splitlines())}
    entries.sort(key=times.__getitem__)
    first = min(at for at, oid in enumerate(entries) if oid in changed)
    pushed: Updates = {(common, "stash", oid): merged[oid] for oid in entries[first:]}
    return {key: value for key, value in updates.items() if key not in pushed} | pushed


def _types(host: "HostRepository", oids: Iterable[str]) -> dict[str, str]:
    """Returns the type of each object that the repository has."""
    import tempfile

    from .command import Git, make_skeleton

    if not (asked := lines(oids)):
        return {}
    with tempfile.TemporaryDirectory() as folder:  # With no remote, git tries to fetch nothing.
        make_skeleton(Path(folder), host.layout.algorithm)
        listing = Git(host.git().program, Path(folder)).run(
            "cat-file",
            "--batch-check=%(objectname) %(objecttype)",
            stdin=asked,
            env={"GIT_OBJECT_DIRECTORY": str(host.layout.common / "objects")},
        )
    answers = (line.partition(" ") for line in listing.splitlines())
    return {oid: kind for oid, _, kind in answers if kind != "missing"}


def _failure(common: Path, error: Exception) -> CrenelError:
    return CrenelError(escape_controls(f"cannot change {common}: {reason(error)}"))


def _work_tree(git_dir: Path) -> Path:
    directory = Directory(git_dir)
    if pointer := directory.line("gitdir"):
        return Path(os.path.normpath(git_dir / pointer)).parent
    if git_dir.name != ".git":
        from .config import HostGit

        with suppress(OSError):
            content = b"\n".join(
                directory.read(name) or b"" for name in ("config", "config.worktree")
            )
            if text := dict(HostGit(git_dir).parse(content) or []).get("core.worktree"):
                return Path(os.path.normpath(git_dir / text))
        return git_dir
    return git_dir.parent


def _importance(change: GitChange) -> int:
    prefixes = ("refs/heads/", "HEAD", "refs/tags/", "")
    rank = next(at for at, prefix in enumerate(prefixes) if change.name.startswith(prefix))
    return rank if change.kind == "ref" else len(prefixes) - 2


def _line(change: GitChange) -> str:
    git_dir, kind, name, old, new = change
    if kind == "ref" and refs.SYMBOLIC + UNBORN in (old, new):
        verb = "emptied" if new == refs.SYMBOLIC + UNBORN else "added"
        return f"worktree {Path(git_dir).name}: {verb}"
    verb = "removed" if new is None else "added" if old is None else "changed"
    if kind == "ref" and name not in refs.PSEUDO_REFS and not name.startswith(refs.PER_WORKTREE):
        label = f"tag {refs.short(name)}" if name.startswith("refs/tags/") else refs.short(name)
        if old and new:
            return f"{label}: {_value(old)} → {_value(new)}"
        return (
            f"{label}: created at {_value(new)}" if new else f"{label}: deleted, was {_value(old)}"
        )
    if kind == "stash":
        return f"stash {verb}: {clip(new or old or name, 60)}"
    if kind == "operation" and name in _OPERATIONS and verb != "changed":
        return f"{_OPERATIONS[name]}: {'ended' if new is None else 'unfinished'}"
    if kind == "config":
        return f"{name.partition(':')[2]}: {verb}"
    return f"sparse checkout: {verb}" if kind == "file" else ""


def _value(value: str | None) -> str:
    if value and value.startswith(refs.SYMBOLIC):
        return refs.short(value.removeprefix(refs.SYMBOLIC))
    return value[:7] if value else "absent"
