"""Treats the files that git ignores, most of which are the output of a build or a test."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ...guest.secret_file_names import holds_secrets
from ...record.runs import load
from ...util import paths
from ...util.clock import epoch
from ..checkpoints.changes import FileChange, GitChange, is_unread
from ..diff.lines import is_binary
from ..diff.merge import Contents
from ..git.changes import for_paths, work_tree_of
from ..undo.workspace_access import WorkspaceAccess
from .host_git import ignored
from .unapplied import CopyWork

_OUTPUT = re.compile(
    r"""(^|/)(_?build|dist|out|target|obj|coverage|htmlcov|[^/]+\.egg-info
            |\.(next|nuxt|svelte-kit|turbo|cache|parcel-cache|hypothesis|aider[^/]*))(/|$)
        |(^|/)(\.coverage[^/]*|coverage\.[^/]+|\.eslintcache|\.DS_Store)$
        |\.(o|a|so|d|obj|class|pyc|log|map|tsbuildinfo)$""",
    re.VERBOSE,
)


def ignored_among(names: list[str], workspace: Path, git: list[GitChange]) -> set[str]:
    """Returns those that git ignores, less files of secrets and those that `git` would track."""
    found = ignored(workspace, (path for path in names if not holds_secrets(path)))
    added = for_paths(git, [workspace / path for path in found]) if found else []
    tracked = {work_tree_of(Path(each.git_dir)) / each.name for each in added}
    return {path for path in found if workspace / path not in tracked}


def is_output(change: FileChange, contents: Contents) -> bool:
    """Says whether a tool can make an ignored file again, by its name or as it is a program."""
    if _OUTPUT.search(change.path) or not (new := change.new):
        return True
    is_executable = new.is_file and new.mode & 0o100 and contents.has(new)
    return bool(is_executable and is_binary(contents.read(new)))


def backdate(writes: list[FileChange], work: CopyWork, git: list[GitChange]) -> None:
    """Gives the ignored files that an apply wrote the time of the run's start.

    They were built without the user's edits since then, which `make` must take for newer.
    """
    written = [path for path, _, new, _ in writes if new and new.is_file and not is_unread(new)]
    if not (found := ignored_among(written, work.workspace, git)):
        return
    first = load(paths.run_dir(work.histories[0].run_id))
    began = epoch(first.metadata["started_at"])
    with WorkspaceAccess(work.log) as disk:
        for path in sorted(found):
            with suppress(OSError):
                folder, name = disk.locate(path)
                os.utime(name, (began, began), dir_fd=folder, follow_symlinks=False)
