"""Renames what would make the host's git run a program that a sandbox wrote. Deletes nothing."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ....guest.nofollow import is_too_deep, open_folder
from ....record.events import Quarantined, Report
from ....util.paths import closing_fd
from ....util.text import first_few
from ... import files
from .. import repositories
from ..config import ConfigEntry, HostGit, render, user_configs
from ..config_allowlist import is_allowed

type MadeByUser = Callable[[Path], bool]

# A short run needs neither pattern, so each is compiled at its first use.
_EXEC_STEP = rb"(?m)^\s*(x|exec)\s"
# The hooks of Git LFS differ between its versions in the words of one message.
_LFS_HOOK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ "
    rb"""(echo >&2|printf >&2 "\\n%s\\n\\n") "(\\n|[\w .,;:'()/-])*"; exit 2; \}\n"""
    rb'git lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n?'
)


@dataclass
class Baseline:
    """Holds the hooks, settings and links that are known to be the user's."""

    contents: dict[Path, bytes] = field(default_factory=dict[Path, bytes])
    """Of config files, pointers and rebase plans, by real path."""
    links: dict[Path, str] = field(default_factory=dict[Path, str])
    hooks: set[tuple[str, bytes]] = field(default_factory=set[tuple[str, bytes]])
    """Each hook's name and content. A copy of one may be anywhere."""
    stamped: dict[files.FileStamp, bytes] = field(default_factory=dict[files.FileStamp, bytes])
    """The contents that were accepted, by the stamp that each had."""


class Scanner:
    """Scans repositories, and quarantines what is unsafe and not the user's."""

    def __init__(self, workspace: Path, baseline: Baseline, report: Report) -> None:
        self.workspace, self.baseline, self.report = workspace, baseline, report
        self.git = HostGit(workspace)
        self.user = repositories.config_sources(user_configs(), self.git)
        """The user's system and global settings."""
        self.quarantined = 0
        self._is_git_dir: dict[Path, bool] = {}

    def set_synced(self, work_trees: dict[Path, Path]) -> None:
        """Takes the real git directory of each work tree that has a private one."""
        git_dirs = [*work_trees.values(), *map(repositories.common_dir_of, work_trees.values())]
        # A worktree may lie in the folder of its bare repository.
        self._is_git_dir = dict.fromkeys(work_trees, False) | dict.fromkeys(git_dirs, True)

    def in_real_git_dir(self, path: Path) -> bool:
        """Tells whether a path lies in one of those git directories, which no sandbox writes."""
        nearest = next((at for at in (path, *path.parents) if at in self._is_git_dir), None)
        return bool(nearest and self._is_git_dir[nearest])

    def begin(self, is_users: MadeByUser, final: bool) -> None:
        """Begins a scan. It is `final` if the sandbox has gone, so that nothing is half written."""
        self.is_users: MadeByUser = is_users
        self.final = final
        self.seen: files.Stamps = {}
        """All that the outcome of this scan depends on."""

    def check_repository(self, folder: Path) -> None:
        """Checks a folder that has a `.git` or a `HEAD`."""
        if is_too_deep(folder):
            self._check_too_deep(folder)
            return
        self.depend_on(folder / name for name in ("HEAD", "objects", "refs", "commondir"))
        self._check_pointer(folder / ".git")
        git_dirs = [
            *filter(None, [repositories.git_dir_of(folder)]),
            *filter(repositories.may_be_git_dir, [folder]),
        ]
        for git_dir in git_dirs:
            self._check_pointer(git_dir / "commondir")
            common = repositories.common_dir_of(git_dir)
            configs = repositories.configs_of(git_dir)
            for config in configs:
                self._check_config(config)
            self.check_sources(repositories.config_sources(configs, self.git), common, folder)
            self._check_rebase_plan(git_dir / "rebase-merge/git-rebase-todo")
            if self._is_writable(git_dir) and self._resolve(git_dir / "modules"):
                git_dirs += _possible_modules(git_dir)  # One with no work tree is used again later.

    def check_sources(
        self, own: repositories.ConfigSources, common_dir: Path, work_tree: Path
    ) -> None:
        """Checks the files that a repository's settings bring in, and its hooks."""
        for config in (*self.user.configs, *own.configs):
            self._check_config(config)
        for folder in self.hook_folders(own, common_dir, work_tree):
            self._resolve(folder)
            self.depend_on(
                [files.route(folder.parent if repositories.is_husky(folder) else folder / "_")[0]]
            )
            for hook in repositories.hooks_in(folder):
                self._check_hook(hook)

    def hook_folders(
        self, own: repositories.ConfigSources, common_dir: Path, work_tree: Path
    ) -> list[Path]:
        """Returns each folder from which git may run a repository's hooks."""
        named = (work_tree / path for path in (*self.user.hooks_paths, *own.hooks_paths))
        return [*dict.fromkeys([common_dir / "hooks", *named])]

    def depend_on(self, paths: Iterable[Path]) -> None:
        """Notes that the outcome depends on these paths."""
        self.seen |= {path: files.stamp(path) for path in paths if path not in self.seen}

    def _is_writable(self, path: Path) -> bool:
        return path.is_relative_to(self.workspace) and not self.in_real_git_dir(path)

    def _resolve(self, path: Path) -> Path | None:
        """Returns the real path, after quarantining any new link on the way to it."""
        real, links = files.route(path)
        self.depend_on([*links, real])
        for link, text in links.items():
            if self._is_writable(link) and self.baseline.links.get(link) != text:
                if not self.is_users(link):
                    return self._quarantine(link, "a new link that git would follow")
                self.baseline.links[link] = text
        return real

    def _read_if_suspect(self, path: Path) -> tuple[Path, bytes] | None:
        """Returns the real path and content of a file that a sandbox may have changed."""
        real = self._resolve(path)
        content = files.read(real) if real and self._is_writable(real) else None
        if not real or not content:
            return None
        if self._accepts(real, content, is_known=content == self.baseline.contents.get(real)):
            self.baseline.contents[real] = content
            return None
        return real, content

    def _accepts(self, real: Path, content: bytes, is_known: bool) -> bool:
        """Tells whether a file's content is the user's, and if so remembers it by its stamp.

        On a tmpfs, a write through a mapping leaves the time of the user's last change.
        """
        now = files.stamp(real)
        is_unstamped = now and self.baseline.stamped.get(now, content) != content
        if not is_known and (is_unstamped or not self.is_users(real)):
            return False
        if (stamp := self.seen[real]) and stamp.is_settled:
            self.baseline.stamped[stamp] = content
        return True

    def _check_too_deep(self, folder: Path) -> None:
        """Moves a repository up, since git reaches by a relative path what is too long here."""
        if folder not in self.baseline.contents and _holds_repository(folder):
            if self.is_users(folder):
                self.baseline.contents[folder] = b""
            else:
                self._quarantine(folder, "too deep to check", into=self.workspace)

    def _check_pointer(self, pointer: Path) -> None:
        """Quarantines a `.git` or `commondir` file that would lead git to unchecked settings."""
        changed, target = self._read_if_suspect(pointer), repositories.target_of(pointer)
        if not changed:
            if target:
                self._resolve(target)
            return
        real, links = files.route(target or Path("/"))
        known = not links and (real.is_relative_to(self.workspace) or self.in_real_git_dir(real))
        if not known or not (pointer.name == ".git" or pointer.parent.parent == real / "worktrees"):
            self._quarantine(changed[0], "would send git to another folder for its settings")

    def _check_config(self, config: Path) -> None:
        """Quarantines a config file with unsafe entries, and leaves the rest in its place."""
        if not self.git.program or not (changed := self._read_if_suspect(config)):
            return
        real, content = changed
        original = self.git.entries(self.baseline.contents.get(real))
        if (entries := self.git.parse(content)) is None:
            # One that is cut short stops git, and may be a copy that is under way.
            if self.final or files.is_unreadable(content):
                self._quarantine(real, "cannot be read as git settings", render(original))
            return
        unsafe = {
            each for each in entries if each not in original and not self._is_safe(each, real)
        }
        if keys := sorted({key for key, _ in unsafe}):
            rest = [entry for entry in entries if entry not in unsafe]
            rest += [entry for entry in original if entry[0] in keys and entry not in rest]
            # With no filter at all, git would store in the clear what it was to encrypt.
            filters = (key.rpartition(".")[0] for key in keys if key.startswith("filter."))
            rest += [(f"{name}.required", "true") for name in dict.fromkeys(filters)]
            self._quarantine(real, f"sets {first_few(keys)}", render(rest))

    def _is_safe(self, entry: ConfigEntry, config: Path) -> bool:
        if entry[0] != "core.worktree":
            return is_allowed(*entry)
        # A submodule's points back here, or is gone, as after `git rm`.
        work_tree, links = files.route(config.parent / (entry[1] or ""))
        self.depend_on([work_tree, work_tree / ".git"])
        if links or not self._is_writable(work_tree):
            return False
        is_empty = not set(files.names_in(work_tree)) - {".git"}
        return is_empty or repositories.git_dir_of(work_tree) == config.parent

    def _check_hook(self, hook: Path) -> None:
        if not (real := self._resolve(hook)):
            return
        content = files.read(real)
        if not content:
            return
        is_known = (hook.name, content) in self.baseline.hooks
        if not self._is_writable(real) or self._accepts(real, content, is_known):
            self.baseline.hooks.add((hook.name, content))
        elif not re.fullmatch(_LFS_HOOK, content):
            self._quarantine(real, "a new or changed hook")

    def _check_rebase_plan(self, plan: Path) -> None:
        """Quarantines a rebase's `exec` steps, but only at the end, since it may be under way."""
        changed = self._read_if_suspect(plan)
        if (
            changed
            and self.final
            and (files.is_unreadable(changed[1]) or re.search(_EXEC_STEP, changed[1]))
        ):
            self._quarantine(changed[0], "`git rebase --continue` would run a command")

    def _quarantine(
        self, path: Path, reason: str, rest: bytes | None = None, into: Path | None = None
    ) -> None:
        """Renames the path, and leaves `rest` in its place."""
        kept = None
        try:
            kept = files.quarantine(path, rest, into)
            outcome = f"quarantined as {kept.name}"
            self.quarantined += 1
        except FileNotFoundError:  # Another run was quicker.
            return
        except OSError as error:
            if not self.final:
                return
            outcome = f"COULD NOT BE QUARANTINED: {error.strerror}"
        message = f"{path.relative_to(self.workspace)}: {reason}; {outcome}"
        message = message.replace("\n", "\\n")
        self.report(
            Quarantined(msg=message, path=str(path), reason=reason, kept=kept and str(kept))
        )


def _holds_repository(folder: Path) -> bool:
    """Tells whether there may be a repository at or under the folder, however long its path."""

    def fail(error: OSError) -> None:
        raise error

    try:
        with closing_fd(open_folder(folder)) as top:
            levels = os.fwalk(dir_fd=top, onerror=fail)
            names = (name for _, folders, others, _ in levels for name in (*folders, *others))
            return any(name.lower() in (".git", "head") for name in names)
    except (OSError, RecursionError):
        return True


def _possible_modules(git_dir: Path) -> Iterator[Path]:
    """Yields each folder, however deep, that git might take for a submodule's git directory."""
    for parent, folders, _ in (git_dir / "modules").walk():
        if repositories.may_be_git_dir(parent):
            folders.clear()
            yield parent
