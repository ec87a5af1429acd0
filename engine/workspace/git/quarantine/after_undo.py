"""Quarantines again the command's hooks and settings that an undo or a redo has written back."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ....util.errors import CrenelError
from ... import files
from ...checkpoints.changes import ROOT, FileChange
from ...checkpoints.history import History
from ...checkpoints.store import Store
from ..repositories import git_dir_of, may_be_git_dir
from .scan import Baseline, Scanner

# Writing one of these may make a git directory of a folder.
_MARKS = ("HEAD", "objects", "refs", "commondir")


def check_restored(history: History, store: Store, writes: Iterable[FileChange]) -> list[str]:
    """Scans the repositories that `writes` touched, and returns a line for each quarantine.

    A checkpoint can hold a file as it was before its quarantine, or before its folder became a git
    directory.
    """
    root = history.workspace
    changes = [each for step in history.steps() for each in history.load(step.digest).files]
    before = {each.path: each.old for each in reversed(changes) if each.by != "outside"}
    written = {each.path: each.new for each in writes if each.new}
    above, parents = set[Path](), {path.rpartition("/")[0] for path in written if path != ROOT}
    while parents:
        above.update(root / folder for folder in parents)
        parents = {folder.rpartition("/")[0] for folder in parents if folder}
    git_dirs = {*filter(may_be_git_dir, above)}
    completed = [
        at for at in git_dirs if any(str((at / n).relative_to(root)) in written for n in _MARKS)
    ]
    quarantined = {files.quarantined_from(each.path) for each in changes}
    baseline, suspects = Baseline(), set[Path]()
    for path, old in before.items():
        around = git_dirs if path in written else completed
        is_obeyed = bool(around) and files.within(root / path, around)
        is_revived = path in quarantined and path in written
        if (is_obeyed or is_revived) and written.get(path, "") != old:
            suspects.add(root / path)
            with suppress(CrenelError):
                if old and old.is_file:
                    baseline.contents[root / path] = content = store.read(old.content)
                    baseline.hooks.add((Path(path).name, content))
    if not suspects:
        return []
    lines: list[str] = []
    scanner = Scanner(root, baseline, lambda event: lines.append(event.msg))
    scanner.begin(lambda path: path not in suspects, final=True)
    for folder in sorted(git_dirs.union(filter(git_dir_of, above))):
        scanner.check_repository(folder)
    return lines
