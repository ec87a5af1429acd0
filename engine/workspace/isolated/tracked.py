"""Finds the folders that look like dependencies, and in which git tracks files.

Test fixtures and vendored packages are such. No tool rebuilds an edit there, so an isolated run
treats them as source: they are copied, checkpointed and applied.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...guest.exclusions import CACHES, REBUILDABLE
from ..git.command import Git, GitError
from ..git.config import HostGit
from ..git.repositories import enclosing


def tracked_folders(workspace: Path, folders: Iterable[str]) -> set[str]:
    """Returns those of the user's dependency folders, and of those in them, with a tracked file.

    A hidden file, such as `.gitkeep`, does not count.
    """
    by_repository: dict[tuple[Path, Path], list[str]] = {}
    for folder in folders:
        if found := enclosing((workspace / folder).parent):
            by_repository.setdefault(found, []).append(folder)
    tracked: set[str] = set()
    if not (by_repository and (program := HostGit(workspace).program)):
        return tracked
    for (top, git_dir), inside in by_repository.items():
        asked = {str((workspace / folder).relative_to(top)): folder for folder in inside}
        patterns = (f":(top,literal){path}/" for path in asked)
        with suppress(GitError, OSError):  # Where git cannot read the index, nothing is tracked.
            listed = Git(program, git_dir).run("ls-files", "-z", "--full-name", "--", *patterns)
            files = (path.rpartition("/") for path in listed.split("\0")[:-1])
            holders = {Path(folder) for folder, _, name in files if not name.startswith(".")}
            for way in {way for folder in holders for way in (folder, *folder.parents)}:
                is_named = str(way) in asked or way.name in REBUILDABLE - CACHES
                if is_named and (top / way).is_relative_to(workspace):
                    tracked.add(str((top / way).relative_to(workspace)))
    return tracked
