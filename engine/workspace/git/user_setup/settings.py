"""Carries the user's git settings, and the files that they name, into a sandbox.

No link or config file that a sandbox could have written is followed to another file. What lies in
the workspace is not copied: git inside reads it in place, and sees no more than the sandbox does.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ....model.git_ssh import GitSsh
from ....model.guest_paths import GIT_FILES
from ....model.mount import Mount
from ....model.project import Project
from ....model.trusted_exec import TrustedExecutables, writable_folders
from ....util import paths
from ... import files
from ...private_folder import PrivateFolder
from ..config import (
    ConfigEntry,
    HostGit,
    ListedEntry,
    included,
    is_true,
    render,
    user_configs,
    xdg_folder,
)
from ..repositories import HOOK_NAMES, common_dir_of, configs_of, enclosing
from .sanitise import SIGNING, sanitise

_FOLDERS = ("core.hookspath", "init.templatedir")
_FILES = (
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "mailmap.file",
    "blame.ignorerevsfile",
    "diff.orderfile",
    "gpg.ssh.allowedsignersfile",
)
_DEFAULT_FILES = {"core.excludesfile": "git/ignore", "core.attributesfile": "git/attributes"}
_REPOSITORY_SCOPES = ("local", "worktree")
# Bytes. Hooks are scripts, and now and then one compiled program.
_COPY_LIMIT = 64 << 20
# Seconds within which another run has checked a repository that its sandbox made.
_UNCHECKED = 2


class UserSetup:
    """Holds the user's settings as the host's git has them for one workspace, and filters them."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self.ssh = GitSsh()
        """What the run's ssh grant allows. Set it before any settings are asked for."""
        project = Project.at(workspace)
        # An earlier run may have had the main worktree for its workspace.
        main = [at.parent for at in [project.git_dir] if at and at.name == ".git"]
        main = [at for at in main if not Path.home().resolve().is_relative_to(at)]
        self._outside = TrustedExecutables([*writable_folders(project), *main])
        self.git = HostGit(workspace)
        others = any(other.overlaps(workspace) for other in PrivateFolder.all())
        self._unchecked = (time.time() - _UNCHECKED, time.time() + _UNCHECKED) if others else (0, 0)

    @cached_property
    def _settings(self) -> list[ListedEntry]:
        repository = enclosing(self._workspace)
        return self.git.settings(repository and repository[1])

    @cached_property
    def _secret_files(self) -> set[Path]:
        """Returns the user's config files and credential stores, which may lie among hooks."""
        found = [
            *user_configs(),
            xdg_folder() / "git/credentials",
            Path.home() / ".git-credentials",
        ]
        for _, origin, key, value in self._settings:
            found += filter(None, [origin, origin and included(key, value, origin)])
        return {files.route(path)[0] for path in set(found)}

    def is_unchecked(self, path: Path) -> bool:
        """Tells whether another run's sandbox may have written the file as this one began."""
        with suppress(OSError):
            return self._unchecked[0] < path.lstat().st_ctime < self._unchecked[1]
        return False

    def system_config(self) -> bytes:
        """Returns a sandbox's system-wide config: the image's own, and then the user's settings."""
        signing = [*self._signing(), ("commit.gpgsign", "true")] if self.ssh.signing_key else []
        return render([("include.path", "/etc/gitconfig"), *self._entries, *signing])

    def _signing(self) -> list[ConfigEntry]:
        """Returns the entries that have git sign with the granted key, or else not at all."""
        if not (key := self.ssh.signing_key):
            return [(name, "false") for name in SIGNING]
        program = ("gpg.ssh.program", "ssh-keygen")
        return [("gpg.format", "ssh"), program, ("user.signingkey", f"key::{key}")]

    @cached_property
    def _entries(self) -> list[ConfigEntry]:
        """Returns the system and global settings as a sandbox has them."""
        xdg = xdg_folder()
        defaults = [
            ListedEntry("global", None, key, str(xdg / name))
            for key, name in _DEFAULT_FILES.items()
            if os.path.isfile(xdg / name)
        ]
        return self._for_sandbox([*defaults, *_system_and_global(self._settings)])

    def repository_entries(
        self, entries: list[ConfigEntry], config_file: Path
    ) -> list[ConfigEntry]:
        """Returns the entries of a private config file, given those of the real one."""
        git_dir = config_file.parent
        settings = [ListedEntry("local", None, *entry) for entry in entries]
        if any(included(*entry, config_file) for entry in entries):
            rooted = [(key, _rooted(key, value, config_file)) for key, value in entries]
            settings = self.git.settings(git_dir, render(rooted)) or settings
        own = self._for_sandbox(settings, git_dir, follow=not self.is_unchecked(config_file))
        return [*self._conditional(git_dir), *own] if config_file.name == "config" else own

    def share_named_files(
        self, git_dirs: list[Path], folder: Path
    ) -> tuple[list[Mount], list[str]]:
        """Copies the files that settings name into `folder`. Returns its mount, and any notes."""
        entries, keys = [*self._entries], (*_FOLDERS, *_FILES)
        clues = ["include", *(key.rpartition(".")[2] for key in keys)]
        for config in {config for git_dir in git_dirs for config in configs_of(git_dir)}:
            entries += self.repository_entries(self.git.entries(files.read(config), clues), config)
        notes: list[str] = []
        for key, value in dict.fromkeys(entries):
            if key in keys and value and Path(value).is_relative_to(GIT_FILES):
                source = "/" / Path(value).relative_to(GIT_FILES)
                copy = folder / source.relative_to("/")
                if os.path.isdir(source) == (key in _FOLDERS) and not self._copy(source, copy):
                    notes.append(f"{source} is too large to copy, so git lacks some of it")
                if key == "init.templatedir" and (content := files.read(copy / "config")):
                    paths.write_private(copy / "config", self.sanitised(content))
        last = {setting.key: setting.value for setting in self._settings}
        if not self.ssh.signing_key and any(is_true(last.get(key, "false")) for key in SIGNING[:2]):
            notes.append(
                "commits and tags are unsigned, since your signing key stays outside. "
                "See `crenel grant ssh --sign`"
            )
        return [Mount(folder, GIT_FILES, read_only=True)] if folder.exists() else [], notes

    def sanitised(self, config: bytes) -> bytes:
        """Returns a config file as a sandbox may have it."""
        return render(sanitise(self.git.entries(config)))

    def copy_hooks(self, git_dir: Path, copy: Path) -> None:
        """Copies a git directory's `hooks` folder. A link into the workspace stays a link."""
        with suppress(OSError):
            copy.rmdir()
        self._copy(git_dir / "hooks", copy, common_dir_of(files.route(git_dir)[0]))
        if not os.path.lexists(copy):
            copy.mkdir()

    def _copy(self, source: Path, copy: Path, git_dir: Path | None = None) -> bool:
        """Copies a file or a folder of the user's. Returns False if it was too large to finish."""
        room = _COPY_LIMIT
        ahead = [(source, copy)]
        for source, copy in ahead:
            real = files.route(source)[0]
            with suppress(OSError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if real.is_relative_to(self._workspace) and self._was_writable(real, git_dir):
                    copy.symlink_to(real)
                elif not self._has_trusted_links(source, git_dir) or real in self._secret_files:
                    continue
                elif (room := room - max(real.stat().st_size, 4096)) < 0:
                    return False
                elif real.is_file():
                    shutil.copy(real, copy)
                elif real.is_dir() and not Path.home().resolve().is_relative_to(real):
                    copy.mkdir(exist_ok=True)
                    ahead += (
                        (real / name, copy / name)
                        for name in files.names_in(real)
                        if not name.startswith(".") and not name.endswith(".sample")
                        # In a repository that a sandbox made, only a hook's name was checked.
                        if not git_dir or name in HOOK_NAMES or not files.link_at(real / name)
                    )
        return True

    def _conditional(self, git_dir: Path) -> list[ConfigEntry]:
        """Returns the global settings that differ here from those of the workspace's repository."""
        if not any(setting.key.startswith("includeif.") for setting in self._settings):
            return []
        usual = dict(self._entries)
        here = dict(self._for_sandbox(_system_and_global(self.git.settings(git_dir))))
        return [(key, value) for key, value in here.items() if usual.get(key, "\0") != value]

    def _for_sandbox(
        self, settings: list[ListedEntry], git_dir: Path | None = None, follow: bool = True
    ) -> list[ConfigEntry]:
        entries = sanitise(self._trusted(settings, git_dir, follow), self.ssh)
        if any(key == "include.path" for key, _ in entries):
            entries += self._signing()
        return entries

    def _trusted(
        self, settings: list[ListedEntry], git_dir: Path | None, follow: bool
    ) -> Iterator[ConfigEntry]:
        """Yields the entries that no sandbox can have written, with paths as a sandbox has them."""
        firsts = {setting.scope: setting.origin for setting in reversed(settings)}
        named = {*firsts.values(), *user_configs()}
        trusted: dict[Path | None, bool] = {None: True}
        for _, origin, key, value in settings:
            if origin and origin not in trusted:
                trusted[origin] = follow and origin in named and self._is_users(origin, git_dir)
                real = files.route(origin)[0]
                if origin in named and not trusted[origin] and real.is_relative_to(self._workspace):
                    yield "include.path", str(real)
            if not trusted[origin]:
                if key in ("user.name", "user.email"):
                    yield key, value
            elif include := included(key, value, origin or Path("/")):
                named.add(include)
            elif key in (*_FOLDERS, *_FILES) and value and value.startswith(("/", "~")):
                if place := self._path_in_sandbox(Path("/", os.path.expanduser(value)), follow):
                    yield key, str(place)
            else:
                yield key, value

    def _path_in_sandbox(self, path: Path, follow: bool) -> Path | None:
        """Returns where a sandbox finds a file of the host's, if it may have it."""
        real = files.route(path)[0]
        if real.is_relative_to(self._workspace) or real == Path(os.devnull):
            return real
        return (
            GIT_FILES / real.relative_to("/")
            if follow and self._has_trusted_links(path, None)
            else None
        )

    def _has_trusted_links(self, path: Path, git_dir: Path | None) -> bool:
        """Tells whether no sandbox can have made any link on the way to a file."""
        return not any(self._was_writable(link.parent, git_dir) for link in files.route(path)[1])

    def _is_users(self, path: Path, git_dir: Path | None) -> bool:
        """Tells whether no sandbox can have written the file, or any link on the way to it."""
        real = files.route(path)[0]
        return self._has_trusted_links(path, git_dir) and not self._was_writable(real, git_dir)

    def _was_writable(self, real: Path, git_dir: Path | None) -> bool:
        return not (git_dir and real.is_relative_to(git_dir)) and self._outside.traverses_writable(
            real
        )


@cache
def user_setup(workspace: Path) -> UserSetup:
    """Returns the one `UserSetup` of a workspace, so that a run reads the global settings once."""
    return UserSetup(workspace)


def _system_and_global(settings: list[ListedEntry]) -> list[ListedEntry]:
    return [setting for setting in settings if setting.scope not in _REPOSITORY_SCOPES]


def _rooted(key: str, value: str | None, config: Path) -> str | None:
    include = included(key, value, config)
    return str(include) if include else value
