"""Applies recorded git changes to the host's repositories, as `undo` and `redo` do."""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import cast

from ...util.errors import CrenelError
from ...util.text import escape_controls
from ..checkpoints.changes import GitChange
from .changes import OPERATIONS, REPOSITORY, by_repository, short_value, work_tree_of
from .command import Git, GitError, init_repository, lines, reason
from .config import HostGit
from .directory import Busy, Directory, retry_while_busy
from .repositories import is_repository
from .sync import refs
from .sync.discovery import read_layout
from .sync.host_repository import HostRepository
from .sync.incoming_checks import ref_clashes
from .sync.staging import copy_file
from .sync.state import Key, KeyKind, Updates, is_shared, objects_of, select

# Seconds for which the user's git may hold a lock.
LOCK_WAIT = 5
# Git rewrites these as it goes, so a later value is left as it is and is no conflict.
_INCIDENTAL = (*refs.PSEUDO_REFS, "refs/remotes/", "refs/prefetch/")


def conflicts(changes: list[GitChange]) -> list[str]:
    """Returns a sentence for each reason why `apply` would fail."""
    found: list[str] = []
    for common, own in by_repository(changes).items():
        try:
            if own[0].kind != REPOSITORY:
                found += _plan(_open(common, own), own)[1]
        except (GitError, OSError) as error:
            found.append(f"{common} cannot be read: {reason(error)}")
    return [*map(escape_controls, found)]


def require_unlocked(changes: list[GitChange]) -> None:
    """Waits a little for git's locks on what the changes write. Raises CrenelError if one stays."""
    locked: set[tuple[Path, str]] = set()
    for common, own in by_repository(changes).items():
        for git_dir, kind, name, _, _ in own:
            if kind == "index":
                locked.add((Path(git_dir), "index"))
            elif kind == "ref":  # Git locks `HEAD` too when it moves the current branch.
                place = common if is_shared(kind, name) else Path(git_dir)
                locked |= {(place, name), (Path(git_dir), "HEAD")}

    def check() -> None:
        for place, name in sorted(locked):
            Directory(place).remove_stale_lock(name)
            if os.path.lexists(lock := place / f"{name}.lock"):
                raise Busy(f"{lock} exists")

    try:
        retry_while_busy(check, LOCK_WAIT, pause=0.05)
    except Busy as busy:
        raise CrenelError(
            f"{escape_controls(str(busy))}, so nothing was changed. "
            "Let git finish, or remove that file if no git is running, and try again"
        ) from None


def apply(changes: list[GitChange], message: str) -> None:
    """Makes the changes that are not yet made. `message` goes into the reflogs."""
    for common, own in by_repository(changes).items():
        try:
            retry_while_busy(partial(_apply, common, own, message), LOCK_WAIT, pause=0.05)
        except (Busy, GitError, OSError) as error:
            raise CrenelError(escape_controls(f"cannot change {common}: {reason(error)}")) from None


def _open(common: Path, changes: list[GitChange]) -> HostRepository:
    if not is_repository(common):
        raise GitError("it is no longer a repository")
    git_dirs = sorted({Path(each.git_dir) for each in changes})
    git = HostGit(work_tree_of(git_dirs[0]))
    shown: dict[Path, Path | None] = {
        each: None for each in git_dirs if os.path.exists(each / "HEAD")
    }
    host = HostRepository(read_layout(common, shown, git), git, None, None)
    host.state = host.read()
    return host


def _plan(host: HostRepository, changes: list[GitChange]) -> tuple[Updates, list[str]]:
    """Returns what is still to be written, and the conflicts."""
    common, updates, found = host.layout.common, dict[Key, str | None](), list[str]()
    shown = {checkout.git_dir for checkout in host.layout.shown}
    elsewhere = {name: git_dir for git_dir, name in host.branches_in_use() if git_dir not in shown}
    for git_dir, kind, name, old, new in changes:
        key = Key(common if is_shared(kind, name) else Path(git_dir), cast(KeyKind, kind), name)
        is_gone = not is_shared(kind, name) and key.git_dir not in shown
        # A worktree that the run added keeps its `HEAD`, and git prunes it once its folder is gone.
        loses_head = name == "HEAD" and kind == "ref" and not new
        if is_gone or loses_head or (now := host.state.get(key)) == new:
            continue
        if now == old and name in elsewhere and kind == "ref":
            found.append(f"{refs.short(name)} is checked out in {work_tree_of(elsewhere[name])}")
        elif now == old:
            updates[key] = new
        elif kind == "index":
            found.append(f"{name} has been staged or unstaged since")
        elif kind == "ref" and not name.startswith(_INCIDENTAL):
            values = f"it is {short_value(now)}, not {short_value(old)}"
            found.append(f"{refs.short(name)} has moved since: {values}")
        elif kind == "operation" and now is not None and name in OPERATIONS:
            found.append(f"another {OPERATIONS[name]} is under way")
    found += [
        f"another ref is in the way of {name}" for name in ref_clashes(host.state, common, updates)
    ]
    for git_dir, index in host.state.indexes.items():
        clashes = index.clashes(select(updates, "index", git_dir))
        found += [f"another staged path is in the way of {path}" for path in clashes]
    needs = [(oid, key) for key, value in updates.items() for oid in objects_of(key, value)]
    present = _types(host, {oid for oid, _ in needs})
    for oid, key in (each for each in needs if each[0] not in present):
        if key.kind == "ref" and key.name in refs.PSEUDO_REFS:
            del updates[key]
        elif key.kind != "index" or not host.layout.is_partial:
            found.append(f"git has pruned {oid[:7]}, which {refs.short(key.name)} needs")
    return updates, found


def _create(common: Path, change: GitChange) -> None:
    """Copies a checked repository to its place, where it is none until `HEAD` comes, last.

    One that is there stays, even in an undo, since the user may have worked in it.
    """
    if not change.new or is_repository(common):
        return
    if not is_repository(Path(change.new)):
        raise GitError("the run's copy is no longer kept")
    source = Directory(Path(change.new))
    target = Directory(common.parents[change.name.count("/")], change.name)
    for folder, names in source.walk("."):
        with target.opened(folder, create=True):
            for name in (f"{folder}/{each}" for each in names if (folder, each) != (".", "HEAD")):
                copy_file(source, target, name)
    copy_file(source, target, "HEAD")


def _apply(common: Path, changes: list[GitChange], message: str) -> None:
    if changes[0].kind == REPOSITORY:
        _create(common, changes[0])
        return
    host = _open(common, changes)
    updates, found = _plan(host, changes)
    if found:
        raise GitError(found[0])
    types = _types(host, host.state.objects(updates))
    updates = _with_stash_in_order(host, updates)
    host.apply(updates, None, dict.fromkeys(updates, message), types, [])


def _with_stash_in_order(host: HostRepository, updates: Updates) -> Updates:
    """Puts a restored stash entry under those that are newer, by pushing those again."""
    common = host.layout.common
    changed = select(updates, "stash", common)
    if not any(message is not None for message in changed.values()):
        return updates
    merged = host.state.merged(common, "stash", updates)
    entries = [*merged]
    listing = host.git().run(
        "rev-list", "--no-walk", "--timestamp", "--stdin", stdin=lines(entries)
    )
    times = {oid: int(time) for time, oid in map(str.split, listing.splitlines())}
    entries.sort(key=times.__getitem__)
    first = min(at for at, oid in enumerate(entries) if oid in changed)
    pushed: Updates = {Key(common, "stash", oid): merged[oid] for oid in entries[first:]}
    return {key: value for key, value in updates.items() if key not in pushed} | pushed


def _types(host: HostRepository, oids: set[str]) -> dict[str, str]:
    """Returns the type of each of these objects that the repository has."""
    if not oids:
        return {}
    with tempfile.TemporaryDirectory() as name:  # With no remote, git tries to fetch nothing.
        init_repository(folder := Path(name), host.layout.algorithm, host.layout.common / "objects")
        return dict(Git(host.git().program, folder).look_up(oids).values())
