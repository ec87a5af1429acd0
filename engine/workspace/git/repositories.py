"""Finds a repository's git directories and work trees, and the config files and hooks it obeys."""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import files
from .config import ConfigEntry, HostGit, included
from .directory import Directory

HOOK_NAMES = frozenset(
    """applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman p4-changelist p4-prepare-changelist
    p4-post-changelist p4-pre-submit post-index-change""".split()  # noqa: SIM905
)
# A config without these words names no other file.
_CLUES = ("include", "hookspath", "templatedir")


def target_of(pointer: Path) -> Path | None:
    """Returns the path, unresolved, that a `.git` or `commondir` file names."""
    content = files.read(files.route(pointer)[0])
    if not content or b"\0" in content:
        return None
    text = content.removeprefix(b"gitdir: ") if pointer.name == ".git" else content
    return pointer.parent / os.fsdecode(text.rstrip(b"\r\n"))


def git_dir_of(work_tree: Path) -> Path | None:
    """Returns the real path of the git directory that a folder's `.git` is or leads to."""
    if not os.path.lexists(dot_git := work_tree / ".git"):
        return None
    found = dot_git if os.path.isdir(dot_git) else target_of(dot_git)
    return found and files.route(found)[0]


def common_dir_of(git_dir: Path) -> Path:
    """Returns the git directory that holds what all of a repository's worktrees share."""
    return files.route(target_of(git_dir / "commondir") or git_dir)[0]


def configs_of(git_dir: Path) -> list[Path]:
    """Returns the paths of a git directory's own config files, which need not exist."""
    return [common_dir_of(git_dir) / "config", git_dir / "config.worktree"]


def may_be_git_dir(folder: Path) -> bool:
    """Tells whether git might take the folder for a git directory, now or later.

    It goes by names alone, so that no change to a file's content can make a repository unseen.
    """

    def has(*names: str) -> bool:
        return all(os.path.lexists(folder / name) for name in names)

    return has("HEAD") and (has("commondir") or has("objects", "refs"))


def is_repository(folder: Path) -> bool:
    """Tells whether the folder is a whole common git directory."""
    return os.path.isfile(folder / "HEAD") and all(
        os.path.isdir(folder / name) for name in ("objects", "refs")
    )


def modules_of(git_dir: Directory, known: Container[Path] = ()) -> Iterator[str]:
    """Yields the git directories of a worktree's submodules, relative to its own, less `known`."""
    ahead = ["modules"]
    for name in (each for each in ahead if git_dir.path / each not in known):
        with suppress(OSError):
            inner = git_dir.names(name)
            if inner.get("HEAD") is False and inner.get("objects") and name != "modules":
                yield name
            elif name.count("/") < 32:
                ahead += sorted(f"{name}/{each}" for each, is_folder in inner.items() if is_folder)


def enclosing(workspace: Path) -> tuple[Path, Path] | None:
    """Returns the work tree and git directory of the nearest repository that holds the folder."""
    for folder in (workspace, *workspace.parents):
        if git_dir := git_dir_of(folder):
            return folder, git_dir
    return None


def linked_work_tree(entry: Directory, git_dir: Path) -> Path | None:
    """Returns the work tree that a worktree's `gitdir` file names. `entry` stands for `git_dir`."""
    return joined(git_dir, text).parent if (text := entry.line("gitdir")) else None


def configured_work_tree(git_dir: Path, entries: list[ConfigEntry]) -> Path | None:
    """Returns the work tree that `core.worktree` names, as a submodule's config does."""
    return joined(git_dir, text) if (text := dict(entries).get("core.worktree")) else None


def joined(folder: Path, path: str) -> Path:
    """Joins paths and takes out each `..`, without looking at the disk."""
    return Path(os.path.normpath(folder / path))


def is_work_tree_of(
    workspace: Path, work_tree: Path, git_dir: Path, pointers: dict[Path, Path] | None = None
) -> bool:
    """Tells whether the folder is in the workspace, and its `.git` names that git directory.

    `pointers` has the target of each `.git` file that was taken out of a private folder.
    """
    if workspace not in work_tree.parents or files.route(work_tree)[1]:
        return False
    if ".git" in (part.lower() for part in work_tree.relative_to(workspace).parts):
        return False
    target = (pointers or {}).get(work_tree) or target_of(work_tree / ".git")
    return bool(target) and Path(os.path.normpath(target)) == git_dir


def write_pointer(workspace: Path, work_tree: Path, git_dir: str) -> None:
    """Writes a work tree's `.git` file."""
    folder = Directory(workspace, str(work_tree.relative_to(workspace)))
    if folder.line(".git") != f"gitdir: {git_dir}":
        folder.write(".git", os.fsencode(f"gitdir: {git_dir}\n"))


class ConfigSources(NamedTuple):
    """Lists the files and hook folders that some config files bring in, on whatever condition."""

    configs: list[Path]
    """The files themselves and those that they include, unresolved. They need not exist."""
    hooks_paths: list[str]
    """Each `core.hooksPath`, and the hooks of each `init.templateDir`. It may be relative."""


def config_sources(configs: Iterable[Path], git: HostGit, follow: bool = True) -> ConfigSources:
    """Reads config files, and with `follow` those that they include."""
    found = ConfigSources([], [])
    ahead = list(configs)
    given, read = len(ahead), set[Path]()
    for number, config in enumerate(ahead):
        found.configs.append(config)
        if (config := files.route(config.parent)[0] / config.name) in read:
            continue
        read.add(config)
        if follow or number < given:
            for key, value in git.entries(files.read(files.route(config)[0]), _CLUES):
                ahead += filter(None, [included(key, value, config)])
                if value and key == "core.hookspath":
                    found.hooks_paths.append(os.path.expanduser(value))
                elif value and key == "init.templatedir":
                    found.hooks_paths.append(str(Path("/", os.path.expanduser(value), "hooks")))
    return found


def is_husky(folder: Path) -> bool:
    """Tells whether the hooks here are husky's, which run their namesakes one folder up."""
    return folder.name == "_"


def hooks_root(folder: Path) -> Path:
    """Returns the folder that holds all that runs from a hooks folder: its parent, for husky."""
    return folder.parent if is_husky(folder) else folder


def hooks_in(folder: Path) -> list[Path]:
    """Returns the files that git may run from a hooks folder, in any spelling of their names."""
    found = possible_hooks(folder)
    return [Path(hook) for hook in found if os.access(hook, os.F_OK, follow_symlinks=False)]


def possible_hooks(folder: Path) -> list[str]:
    """Returns the paths that git may run from a hooks folder, whether or not they exist."""
    if is_husky(folder):
        places = [(folder, ("h", "husky.sh")), (folder.parent, ())]
    else:
        places = [(folder, ("_/husky.sh",))]
    return [f"{at}/{name}" for at, more in places for name in (*sorted(HOOK_NAMES), *more)]
