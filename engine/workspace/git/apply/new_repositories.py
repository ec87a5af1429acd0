"""Rebuilds for the user the repositories that a run made, as by `git init` or a new submodule.

Each gets an empty mirror, which an ordinary sync fills with checked data. The user gets a copy of
that, so no hook or unsafe setting comes with it. Later applies treat it as any other repository.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ....guest.exclusions import is_git
from ....record.events import Report
from ....util import paths
from ... import files
from .. import state_file
from ..command import GitError, init_repository
from ..config import HostGit, render
from ..config_allowlist import for_new_repository
from ..directory import Directory
from ..isolated.mirror import START, Mirror, SavedMirrors
from ..isolated.session import MirroredRepository
from ..repositories import enclosing, joined
from ..sync import refs
from ..sync.host_repository import HostRepository
from ..sync.startup import REPOSITORY_LIMIT
from ..sync.state import Checkout, Layout, SavedRepository, inodes_of

# A link beside a new repository's mirror, which names its work tree.
_WORK_TREE = "work_tree"


def find(saved: SavedMirrors, git_folder: Path, changed: Iterable[str]) -> dict[Path, Directory]:
    """Returns the work tree and the git directory of each new repository.

    It looks around the changed paths, and where an earlier apply found one.
    """
    folders = {"", *(folder for path in changed for folder in refs.parents(path))}
    earlier = {link.readlink() for link in git_folder.glob(f"mirrors/*/{_WORK_TREE}")}
    folders.update("/".join(top.relative_to(saved.workspace).parts) for top in earlier)
    found = (
        (top, private)
        for folder in sorted(folders)
        if (top := saved.workspace / folder) not in saved.work_trees
        and (top in earlier or not os.path.lexists(top / ".git"))
        and not any(map(is_git, folder.split("/")))
        and (private := _git_dir_of(saved, folder))
        and refs.read_one(private, "HEAD")
        and not _is_in_the_way(saved.workspace, top)
    )
    return dict(islice(found, REPOSITORY_LIMIT))


def update_mirror(
    top: Path, private: Directory, git_folder: Path, git: HostGit, report: Report
) -> Mirror:
    """Brings a new repository's mirror up to date, and makes it first if there is none."""
    if private.names().get("reftable"):
        raise GitError("it keeps its refs in a reftable")
    entries = git.entries(private.read("config", files.SIZE_LIMIT))
    algorithm = "sha256" if ("extensions.objectformat", "sha256") in entries else "sha1"
    name = hashlib.sha256(bytes(top) + algorithm.encode()).hexdigest()[:16]
    folder, common = paths.make_private(git_folder / "mirrors" / name), top / ".git"
    mirror = Mirror(Layout(common, [Checkout(common, top)], algorithm), folder / "git/new", [])
    host = HostRepository(mirror.layout(), git, folder, None)
    with paths.locked(folder, is_folder=True):
        try:
            state = state_file.load(folder, SavedRepository)
        except FileNotFoundError:
            init_repository(mirror.common, algorithm, None, is_bare=False)
            Directory(mirror.common).append("config", render(for_new_repository(entries)))
            mirror.save_mark(START, mirror.as_original(empty := host.read()))
            state = SavedRepository(host.layout, private, b"", folder, inodes_of(mirror.common))
            state.host = empty
            files.put_link(folder / _WORK_TREE, str(top))
        state.private_dir = private
        (sync := MirroredRepository(state, host, top, report)).finish()
        sync.save()
    return mirror


def _git_dir_of(saved: SavedMirrors, folder: str) -> Directory | None:
    """Returns where the host finds what a folder's `.git` is or names in the sandbox."""
    top = Directory(saved.files, folder)
    with suppress(OSError), top.opened(".git"):
        return top.below(".git")
    if not (text := top.line(".git").removeprefix("gitdir: ")):
        return None
    named = joined(saved.workspace / folder, text)
    for source, target, read_only in saved.mounts:
        is_private = target in saved.git_dirs and not read_only
        if is_private and named not in saved.git_dirs and target in named.parents:
            inner = named.relative_to(target)
            if "modules" in inner.parts:
                return Directory(source, str(inner))
    return None


def _is_in_the_way(workspace: Path, top: Path) -> bool:
    """Tells whether the user has a file or link there, or a repository that this would split."""
    if top == workspace:
        return (around := enclosing(top)) is not None and around[0] != top
    ways = (up for up in (top, *top.parents) if workspace in up.parents)
    return any(os.path.islink(up) or os.path.isfile(up) for up in ways) or (
        os.path.lexists(top / ".git") and not os.path.isdir(top / ".git")
    )
