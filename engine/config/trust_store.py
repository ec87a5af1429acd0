"""Stores which version of its project file the user accepted last, for each folder.

A record is the version's digest and then its permissions, one a line. An empty one says that the
user accepted having no file.
"""

import hashlib
import os
from pathlib import Path

from ..model.project import proven_common_dir
from ..util import paths


def accepted(workspace: Path) -> list[str]:
    """Returns the folder's record. A worktree that has none yet takes its repository's."""
    for file in (_file(workspace), *_inherited(workspace)):
        if file.exists():
            text = file.read_bytes().decode()
            return text.split("\n") if text else []
    return []


def has_own_record(workspace: Path) -> bool:
    return _file(workspace).exists()


def accept(workspace: Path, record: list[str]) -> None:
    content = "\n".join(record).encode()
    paths.write_private(_file(workspace), content)
    top, common = _checkout(workspace)
    if common:
        paths.write_private(_latest(common, workspace.relative_to(top)), content)


def stop_inheriting(workspace: Path, record: list[str]) -> None:
    """Gives a linked worktree its own record, even an empty one, and changes no other folder's."""
    if _inherited(workspace):
        paths.write_private(_file(workspace), "\n".join(record).encode())


def _inherited(workspace: Path) -> list[Path]:
    """Returns the records that may stand for a linked worktree's own, of which the first counts.

    A checkout around it comes first, since a sandbox there could have made it to get the wider
    rules of another. Then come the main checkout, and what was accepted last in any worktree.
    """
    top, common = _checkout(workspace)
    if not common or common == top / ".git":
        return []
    around = [folder for folder in top.parents if _checkout(folder)[1] == common]
    main = [common.parent] if common.name == ".git" else []
    below = workspace.relative_to(top)
    return [*(_file(folder / below) for folder in (*around, *main)), _latest(common, below)]


def _checkout(folder: Path) -> tuple[Path, Path | None]:
    """Returns the top of the checkout that holds a folder, and git's common directory."""
    for top in (folder, *folder.parents):
        if os.path.lexists(top / ".git"):
            return top, proven_common_dir(top / ".git")
    return folder, None


def _file(folder: Path) -> Path:
    """Names a record by folder, since `git init` in a sandbox changes the project."""
    return paths.state_dir() / "trust" / hashlib.sha256(bytes(folder)).hexdigest()


def _latest(common: Path, below: Path) -> Path:
    """Names a repository's latest record. It is no folder's own: a sandbox can forge `common`."""
    return _file(common / below).with_suffix(".latest")
