"""Picks out the writes of an apply that a person should look at before they agree."""

import os
import stat
from pathlib import Path

from ...guest.exclusions import is_git
from ..checkpoints.changes import FileChange
from ..diff.auto_run_files import host_may_run

AUTO_RUN = "your tools may run these, so review them first"
EXECUTABLE = "newly executable"
LINKS = "these links may lead out of the folder, or into its git directory"


def cautions(workspace: Path, writes: list[FileChange]) -> dict[str, list[str]]:
    """Returns the paths under each heading, with those nearest the top of the folder first."""
    found: dict[str, list[str]] = {AUTO_RUN: [], LINKS: [], EXECUTABLE: []}
    for path, old, new, _ in sorted(writes, key=lambda write: write.path.count("/")):
        if new is None or new.is_folder:
            continue
        # A link can stand for a folder of settings, such as `.vscode`.
        may_run = host_may_run(path) or (new.is_link and "/." in f"/{path}")
        was_executable = old and old.is_file and old.mode & stat.S_IXUSR
        if may_run:
            found[AUTO_RUN].append(path)
        if new.is_link and _may_leave(workspace, path, new.content):
            found[LINKS].append(path)
        elif new.is_file and new.mode & stat.S_IXUSR and not (was_executable or may_run):
            found[EXECUTABLE].append(path)
    return {heading: names for heading, names in found.items() if names}


def _may_leave(workspace: Path, path: str, target: str) -> bool:
    names = [name for name in target.split("/") if name not in ("", ".")]
    ups = names.count("..")
    if names[:ups] != [".."] * ups:  # Where `a/..` leads depends on whether `a` is a link.
        return True
    end = Path(os.path.normpath((workspace / path).parent / target))
    return not end.is_relative_to(workspace) or any(map(is_git, end.relative_to(workspace).parts))
