"""Finds what git would run or read as config, as gitrepository-layout(5) has it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from .. import files
from ..nofollow import open_folder
from .config import HostGit, included

HOOK_NAMES = frozenset(
    """applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman p4-changelist p4-prepare-changelist
    p4-post-changelist p4-pre-submit post-index-change""".split()  # noqa: SIM905
)
# A config without these words names no other file, and git need not be started to parse it.
_CLUES = (b"include", b"hookspath", b"templatedir")


class ConfigSources(NamedTuple):
    """What some config files bring in, on whatever condition."""

    configs: list[Path]
    """The files themselves and those that they include, unresolved. They need not exist."""
    hooks_paths: list[str]
    """Each `core.hooksPath`, and the hooks of each `init.templateDir`."""

    def hook_folders(self, start: Path) -> list[Path]:
        """Returns the folders for a git that runs in `start`."""
        return [start / path for path in self.hooks_paths]


class RealGitDirs:
    """The real git directories, which no sandbox writes."""

    def __init__(self, work_trees: dict[Path, Path]) -> None:
        git_dirs = [*work_trees.values(), *map(common_dir_of, work_trees.values())]
        # A worktree may lie in the folder of its bare repository.
        self._is_git_dir = dict.fromkeys(work_trees, False) | dict.fromkeys(git_dirs, True)

    def holds(self, path: Path) -> bool:
        nearest = next((at for at in (path, *path.parents) if at in self._is_git_dir), None)
        return bool(nearest and self._is_git_dir[nearest])


def sources(configs: Iterable[Path], git: HostGit, follow: bool = True) -> ConfigSources:
    """Reads config files, and with `follow` those that they include."""
    found = ConfigSources([], [])
    ahead = list(configs)
    given, read = len(ahead), set[Path]()
    for number, config in enumerate(ahead):
        found.configs.append(config)
        if (config := files.route(config.parent)[0] / config.name) in read:
            continue
        read.add(config)
        content = files.read(files.route(config)[0]) or b""
        if (follow or number < given) and any(clue in content.lower() for clue in _CLUES):
            for key, value in git.parse(content) or ():
                ahead += filter(None, [included(key, value, config)])
                if value and key == "core.hookspath":
                    found.hooks_paths.append(os.path.expanduser(value))
                elif value and key == "init.templatedir":
                    found.hooks_paths.append(str(Path("/", os.path.expanduser(value), "hooks")))
    return found


def is_husky(folder: Path) -> bool:
    """Tells whether the hooks here are husky's, which run their namesakes one folder up."""
    return folder.name == "_"


def hooks_in(folder: Path) -> list[Path]:
    """Returns the files that git may run from a hooks folder, in any spelling of their names."""
    if is_husky(folder):
        places = [(folder, ("h", "husky.sh")), (folder.parent, ())]
    else:
        places = [(folder, ("_/husky.sh",))]
    found = (f"{at}/{name}" for at, more in places for name in (*sorted(HOOK_NAMES), *more))
    return [Path(hook) for hook in found if os.access(hook, os.F_OK, follow_symlinks=False)]


def target_of(pointer: Path) -> Path | None:
    """Returns the path, unresolved, that a `.git` or `commondir` file names."""
    content = files.read(files.route(pointer)[0])
    if not content or b"\0" in content:
        return None
    text = content.removeprefix(b"gitdir: ") if pointer.name == ".git" else content
    return pointer.parent / os.fsdecode(text.rstrip(b"\r\n"))


def git_dir_of(work_tree: Path) -> Path | None:
    dot_git = work_tree / ".git"
    found = dot_git if os.path.isdir(dot_git) else target_of(dot_git)
    return found and files.route(found)[0]


def common_dir_of(git_dir: Path) -> Path:
    return files.route(target_of(git_dir / "commondir") or git_dir)[0]


def configs_of(git_dir: Path) -> list[Path]:
    return [common_dir_of(git_dir) / "config", git_dir / "config.worktree"]


def is_git_dir(folder: Path) -> bool:
    """Goes by names alone, so that no later change to a file's content makes a repository."""

    def has(*names: str) -> bool:
        return all(os.path.lexists(folder / name) for name in names)

    return has("HEAD") and (has("commondir") or has("objects", "refs"))


def holds_repository(folder: Path) -> bool:
    """Tells whether there may be a repository at or under the folder, however long its path."""

    def fail(error: OSError) -> None:
        raise error

    try:
        with ExitStack() as opened:
            opened.callback(os.close, top := open_folder(folder))
            levels = os.fwalk(dir_fd=top, onerror=fail)
            names = (name for _, folders, others, _ in levels for name in (*folders, *others))
            return any(name.lower() in (".git", "head") for name in names)
    except (OSError, RecursionError):
        return True


def modules_of(git_dir: Path) -> Iterator[Path]:
    """Yields the git directories of a repository's submodules."""
    for parent, folders, _ in (git_dir / "modules").walk():
        if is_git_dir(parent):
            folders.clear()
            yield parent


def enclosing(workspace: Path) -> tuple[Path, Path] | None:
    """Returns the work tree and git directory of the nearest repository that holds the folder."""
    for folder in (workspace, *workspace.parents):
        if git_dir := git_dir_of(folder):
            return folder, git_dir
    return None
