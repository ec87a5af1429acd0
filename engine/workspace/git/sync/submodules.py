"""Gives a live sandbox the submodules that the user adds.

No mount can be added by then. So each borrows from a copy of its objects in its private directory.
"""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from ....util import paths
from ..config import HostGit
from ..directory import Directory
from .discovery import modules_of, read_layout
from .host_repository import HostRepository
from .pair import Memory, Pair, inodes_of
from .private_clone import create, read_logs
from .repository_sync import RepositorySync
from .staging import COPIES, copy_to_sandbox
from .worktrees import claims


def added_to(
    merge: RepositorySync, known: Container[Path], workspace: Path
) -> Iterator[tuple[Path, Path, Directory]]:
    """Yields each finished clone's real git directory, its work tree and its private place."""
    for checkout in merge.pair.layout.shown:
        for name in modules_of(Directory(checkout.git_dir), known):
            real = checkout.git_dir / name
            if text := dict(merge.host.own_config(real, "config")).get("core.worktree"):
                work_tree = Path(os.path.normpath(real / text))
                if claims(workspace, work_tree, real):
                    yield real, work_tree, merge.private.directory(checkout.git_dir).below(name)


def make_private(
    real: Path, work_tree: Path, place: Directory, folder: Path, git: HostGit, workspace: Path
) -> tuple[Pair, Memory, HostRepository]:
    """Builds the private directory in `folder`, and moves it to `place` once it is whole."""
    layout = read_layout(real, {real: work_tree}, git)
    host = HostRepository(layout, git, folder, workspace)
    host.state = host.read()
    draft, borrowed = folder / "draft", os.fsencode(f"{real / COPIES}/objects\n")
    paths.remove_tree(draft)
    memory = create(host, read_logs(host), draft, borrowed, workspace)
    copy_to_sandbox(real, Directory(draft))
    outer, name = os.path.split(place.inner)
    with Directory(place.root).opened(outer, create=True) as fd:
        os.rename(draft, name, dst_dir_fd=fd)
    return Pair(layout, place, borrowed, folder, inodes_of(real), has_copies=True), memory, host
