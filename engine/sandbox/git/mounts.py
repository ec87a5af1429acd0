"""What of the project's repository is read-only in the sandbox."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ... import paths
from ...config.settings import Mount
from . import files
from .baseline import Baseline
from .repositories import follow


def read_only(baseline: Baseline, workspace: Path) -> list[Path]:
    """Real paths that exist, none inside another."""
    real = {files.route(path)[0] for path in _wanted(baseline, workspace)}
    found = {
        path
        for path in real
        if baseline.covers(path)
        and path not in baseline.roots
        and (os.path.isfile(path) or os.path.isdir(path))
    }
    return sorted(path for path in found if found.isdisjoint(path.parents))


def with_stand_ins(mounts: list[Mount], live: Path) -> list[Mount]:
    """Shows a writable copy of each locked `.git` file, whose changes the host never sees.

    `git checkout --recurse-submodules` rewrites these files unchanged, and dies if it cannot.
    """
    shown = list(mounts)
    for number, mount in enumerate(mounts):
        locked = mount.read_only and mount.source == mount.target
        if locked and mount.source.name == ".git" and (text := files.read(mount.source)):
            paths.write_private(copy := live / f"{number}.git", text)
            shown[number] = Mount(copy, mount.target, read_only=False)
    return shown


def _wanted(baseline: Baseline, workspace: Path) -> Iterator[Path]:
    places = baseline.places
    yield from filter(os.path.isfile, (*baseline.contents, *baseline.hooks))
    for git_dir in filter(baseline.covers, places.git_dirs):
        if dot_git := follow(git_dir / "gitdir"):
            # Seen from inside, a worktree elsewhere is gone, and git would prune its entry.
            yield git_dir / "gitdir" if dot_git.is_relative_to(workspace) else git_dir
        else:
            with suppress(OSError):  # A mount needs a folder to stand on.
                files.create_folder(git_dir / "hooks")
    for folder in baseline.hook_folders:
        # With `core.hooksPath = .`, the folder is a work tree or a git dir.
        if files.route(folder)[0] not in places.work_trees | places.git_dirs:
            yield folder
