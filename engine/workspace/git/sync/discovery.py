"""Finds the repositories of a workspace, and decides which of them a sandbox may be shown.

An earlier sandbox may have written any pointer or link in the workspace. So one that leads out of
it counts only if its target points back, or if the user has mounted the target.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ....guest.exclusions import is_in_rebuildable
from ....model.project import proven_common_dir
from ... import files
from ..command import GitError
from ..config import HostGit, is_true
from ..directory import Directory
from ..repositories import common_dir_of, git_dir_of, is_repository, modules_of, target_of
from ..user_setup.sanitise import may_hold_credential
from .state import Checkout, Layout

# Git allows five.
_ALTERNATES_DEPTH = 5
_NO_LINKS = (
    *("HEAD", "index", "config", "packed-refs", "shallow", "commondir"),
    *("objects", "objects/pack", "objects/info", "refs", "reftable", "logs", "worktrees"),
)
# Folders count by name alone, since a command could put a marker file above any repository.
_BUILD_FOLDER = r"_deps|_?build([-_.].*)?|\.build|cmake-build-.*|target|out|\.lake|.*-prefix"
# Lines of a reflog. None of these makes a commit of the user's own.
_FETCHED = rb"([^\t\n]*(\t(clone|checkout|reset|pull[^:\n]*: Fast-forward)\b.*)?\n)+"


@dataclass
class Discovery:
    """Holds the repositories that were found, and notes on those in which git will not work."""

    work_trees: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """Maps each work tree, or bare repository, to its git directory."""
    commons: dict[Path, list[Path]] = field(default_factory=dict[Path, list[Path]])
    """Maps each common git directory to the git directories of it that are shown."""
    pointers: list[Path] = field(default_factory=list[Path])
    notes: list[str] = field(default_factory=list[str])


def discover(workspace: Path, candidates: list[Path], mounted: list[Path]) -> Discovery:
    """Finds the repositories among `candidates`, outer ones first.

    One that looks bare may yet be only files that another tracks.
    """
    found, visible = Discovery(), [workspace, *mounted]
    ordered = sorted(set(candidates), key=lambda folder: (len(folder.parts), folder))
    for folder in ordered:
        dot_git = folder / ".git"
        if not os.path.lexists(dot_git) or ".git" in folder.relative_to(workspace).parts:
            continue
        if is_link := os.path.islink(dot_git):
            found.notes.append(f"{dot_git} is a link, which the command can replace")
        elif os.path.isfile(dot_git):
            found.pointers.append(dot_git)
        git_dir = git_dir_of(folder)
        if not git_dir or not is_repository(common := common_dir_of(git_dir)):
            continue
        is_known = common in found.commons or any(git_dir in at for at in found.commons.values())
        if common != git_dir and not _points_back(git_dir, common, dot_git):
            found.notes.append(f"git does not work in {folder}: run `git worktree repair` there")
        elif (
            is_known
            or files.within(common, visible)
            or (not is_link and proven_common_dir(dot_git) == common)
        ):
            found.work_trees[folder] = git_dir
            _add(found, common, git_dir)
        else:
            found.notes.append(
                f"git does not work in {folder}, since nothing proves that {common} is its "
                f"repository. If it is, add --mount {common}:{common}"
            )
    for folder in ordered:
        is_taken = folder in found.work_trees or ".git" in folder.relative_to(workspace).parts
        is_inner = any(parent in found.commons for parent in folder.parents)
        if not is_taken and not is_inner and is_repository(folder):
            found.work_trees[folder] = folder
            _add(found, folder, folder)
    if not any(files.within(workspace, [top]) for top in found.work_trees):
        found.notes += _subfolder_note(workspace)
    return found


def is_dependency(folder: Path, workspace: Path) -> bool:
    """Tells whether a folder that has a `.git` or a `HEAD` is one that a tool has fetched.

    It gets no private git directory, since the tool's `rm -rf` could not remove a mount point.
    """
    way = folder.relative_to(workspace)
    is_rebuildable = is_in_rebuildable(str(way))
    if not is_rebuildable and not any(re.fullmatch(_BUILD_FOLDER, at) for at in way.parts[:-1]):
        return False
    git_dir = git_dir_of(folder) or folder
    # Only a private git directory keeps a credential from the command.
    if may_hold_credential(files.read(git_dir / "config") or b""):
        return False
    return is_rebuildable or _is_only_fetched(git_dir, is_bare=git_dir == folder)


def read_layout(common: Path, shown: dict[Path, Path | None], git: HostGit) -> Layout:
    """Describes a repository, given the work tree of each of its git directories that is shown."""
    if not git.program:
        raise GitError("the host has no git to check the sandbox's work with")
    directory = Directory(common)
    linked = [common / "worktrees" / name for name in sorted(directory.names("worktrees"))]
    for path in (git_dir / name for git_dir in {common, *shown} for name in _NO_LINKS):
        if os.path.islink(path):
            raise GitError(f"{path} is a link")
    if not os.access(common, os.W_OK):
        raise GitError("you cannot write to it")
    if (entries := git.parse(directory.read("config") or b"")) is None:
        raise GitError("git cannot read its config")
    config = dict(entries)
    own = dict(git.entries(directory.read("config.worktree")))
    checkouts = [Checkout(git_dir, work_tree) for git_dir, work_tree in shown.items()]
    others = [
        each for each in (common, *linked) if each not in shown and os.path.isfile(each / "HEAD")
    ]
    algorithm = (config.get("extensions.objectformat") or "sha1").lower()
    if algorithm not in ("sha1", "sha256"):
        raise GitError("its object format is unknown")
    return Layout(
        common,
        [*checkouts, *(Checkout(each, None, is_shown=False) for each in others)],
        algorithm,
        is_reftable=config.get("extensions.refstorage") == "reftable",
        is_bare=is_true((config | own).get("core.bare", "false")),
        is_partial=any(
            key == "extensions.partialclone" or (key.endswith(".promisor") and is_true(value))
            for key, value in entries
        ),
    )


def alternates_of(objects: Path, visible: list[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the folders that a repository borrows objects from: those shown, and the others."""
    shown, hidden = [objects], list[Path]()
    for folder in shown:
        for line in os.fsdecode(files.read(folder / "info/alternates") or b"").splitlines():
            if line and line[0] != "#" and "\0" not in line:
                other = files.route(folder / line.strip('"'))[0]
                if other not in shown and len(shown) <= _ALTERNATES_DEPTH**2 and other.is_dir():
                    is_shown = files.within(other, visible) and other.name == "objects"
                    (shown if is_shown else hidden).append(other)
    return shown[1:], hidden


def _add(found: Discovery, common: Path, git_dir: Path) -> None:
    if git_dir not in (shown := found.commons.setdefault(common, [])):
        shown.append(git_dir)
        for name in modules_of(Directory(git_dir)):
            if is_repository(git_dir / name):
                _add(found, git_dir / name, git_dir / name)


def _points_back(git_dir: Path, common: Path, dot_git: Path) -> bool:
    back = target_of(git_dir / "gitdir")
    is_entry = git_dir.parent == common / "worktrees"
    return is_entry and bool(back) and Path(os.path.realpath(back)) == dot_git


def _subfolder_note(workspace: Path) -> list[str]:
    tops = (folder for folder in workspace.parents if os.path.lexists(folder / ".git"))
    top = next(tops, None)
    if not top or os.path.lexists(workspace / ".git") or Path.home().is_relative_to(top):
        return []
    return [
        f"git does not work here: its repository, {top}, holds other folders too. "
        "Start the run there to show all of it"
    ]


def _is_only_fetched(git_dir: Path, is_bare: bool) -> bool:
    """Tells whether a repository is a clone that holds no work of the user's.

    A bare one needs no reflog to prove it, since checkpoints cover its files, as they do no `.git`.
    """
    if any(os.path.lexists(git_dir / name) for name in ("commondir", "worktrees", "refs/stash")):
        return False
    is_clone = b"[remote " in (files.read(git_dir / "config") or b"")
    reflog = files.read(git_dir / "logs/HEAD") or b""
    return is_clone and (is_bare or bool(re.fullmatch(_FETCHED, reflog)))
