"""Finds the parts of repositories as git does (gitrepository-layout(5)), without running it."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from . import files

CONFIGS = ("config", "config.worktree")
# Each takes about five mounts, and a start slows with their number. The sweep covers the rest.
MOUNTED_LIMIT = 50

_SUBMODULE_PATH = re.compile(rb'^[ \t]*path[ \t]*=[ \t]*"?([^"\0\r\n]+)', re.MULTILINE)


@dataclass
class Places:
    """Real paths, with no link in them."""

    work_trees: set[Path] = field(default_factory=set[Path])
    git_dirs: set[Path] = field(default_factory=set[Path])

    def __or__(self, other: "Places") -> "Places":
        return Places(self.work_trees | other.work_trees, self.git_dirs | other.git_dirs)

    def pointers(self) -> list[Path]:
        return [
            *(folder / ".git" for folder in sorted(self.work_trees)),
            *(folder / "commondir" for folder in sorted(self.git_dirs)),
        ]

    def configs(self) -> list[Path]:
        return [folder / name for folder in sorted(self.git_dirs) for name in CONFIGS]

    def rebase_plans(self) -> list[Path]:
        return [folder / "rebase-merge/git-rebase-todo" for folder in sorted(self.git_dirs)]


def target_of(pointer: Path, content: bytes | None) -> Path | None:
    """The path, unresolved, that a `.git`, `commondir` or `gitdir` file names."""
    if not content or b"\0" in content:
        return None
    text = content.removeprefix(b"gitdir: ") if pointer.name == ".git" else content
    return pointer.parent / os.fsdecode(text.rstrip(b"\r\n"))


def follow(pointer: Path) -> Path | None:
    target = target_of(pointer, files.read(files.route(pointer)[0]))
    return target and files.route(target)[0]


def git_dir_of(work_tree: Path) -> Path | None:
    dot_git = work_tree / ".git"
    return files.route(dot_git)[0] if os.path.isdir(dot_git) else follow(dot_git)


def configs_at(folder: Path) -> set[Path]:
    """The real paths of the repository's own settings, for a git that runs in this folder."""
    git_dirs = among([folder]).git_dirs | {folder}
    return {files.route(git_dir / name)[0] for git_dir in git_dirs for name in CONFIGS}


def is_git_dir(folder: Path) -> bool:
    """By names alone, so that no later change to a file's content makes a repository."""

    def has(*names: str) -> bool:
        return all(os.path.lexists(folder / name) for name in names)

    return has("HEAD") and (has("commondir") or has("objects", "refs"))


def among(marked: Iterable[Path]) -> Places:
    """The repositories at some folders, and those that they point to."""
    found = Places()
    for folder in marked:
        if os.path.lexists(folder / ".git"):
            found.work_trees.add(folder)
            found.git_dirs.update(filter(None, [git_dir_of(folder)]))
        if is_git_dir(folder):
            found.git_dirs.add(folder)
    found.git_dirs.update(filter(None, [follow(each / "commondir") for each in found.git_dirs]))
    return found


def family(workspace: Path) -> Places:
    """The repositories that hold the workspace, with their submodules and linked worktrees."""
    found = Places()
    seen: set[Path] = set()
    ahead = deque([workspace, *workspace.parents])
    while ahead and len(found.git_dirs) < MOUNTED_LIMIT:
        if (folder := ahead.popleft()) in seen:
            continue
        seen.add(folder)
        new = among([folder])
        for work_tree in new.work_trees:
            ahead += (path for path in _submodules(work_tree) if path.is_relative_to(workspace))
        for git_dir in sorted(new.git_dirs - found.git_dirs):
            ahead += _dependants(git_dir)
        found |= new
    return found


def _submodules(work_tree: Path) -> Iterator[Path]:
    for path in _SUBMODULE_PATH.findall(files.read(work_tree / ".gitmodules") or b""):
        yield files.route(work_tree / os.fsdecode(path.strip()))[0]


def _dependants(git_dir: Path) -> Iterator[Path]:
    for parent, folders, _ in (git_dir / "modules").walk():
        if is_git_dir(parent):
            folders.clear()
            yield files.route(parent)[0]
    for name in files.names_in(git_dir / "worktrees"):
        yield (entry := files.route(git_dir / "worktrees" / name)[0])
        if dot_git := follow(entry / "gitdir"):
            yield dot_git.parent
