"""Masks what a sandbox on another machine must not be sent, besides what every sandbox is denied.

That is each hard link to a denied file, and each git directory that has no private one in its
place and may hold a credential or a denied file's content.
"""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model.mount import Mount
from ..util import paths
from ..workspace import files
from ..workspace.git.user_setup.sanitise import may_hold_credential
from . import fs_rules
from .copy_paths import WorkspacePaths
from .zone_layout import host_folders


class UnsentPaths:
    """Searches the folders that the user has given to one sandbox."""

    def __init__(
        self, settings: SandboxSettings, kept: WorkspacePaths, git_dirs: Collection[Path]
    ) -> None:
        """`git_dirs` are the workspace's real git directories."""
        self._kept, given = kept, host_folders(settings)
        self._rules = rules = fs_rules.denials(settings, "fs")
        near = (rule.base for rule in rules if rule.base and "**" not in rule.starred)
        searched = [*given, *(Mount(base, base, read_only=True) for base in near)]
        denied = fs_rules.denied_paths(settings, searched, kept)
        sources = {mount.source for mount in given}
        mounted = {source for source in sources if not paths.is_within(source, kept.top)}
        everything = {*sources, *map(kept.on_disk, sources)}
        keys = [settings.signing_key.resolve()] if settings.signing_key else []
        self.links = _hard_links([*denied, *keys], everything, git_dirs) if denied or keys else []
        """The other names of denied files."""
        self.denied = sorted({self._original(path) for path in (*denied, *self.links)})
        """The denied files and those names, as paths of the user's own folders."""
        self.links += filter(None, map(kept.resolved, self.links))
        known = {*git_dirs, *map(kept.on_disk, git_dirs)}
        found = _git_directories(everything if rules else mounted, known)
        self.repositories = [each for each in found if self._is_unsafe(each)]
        """The other git directories that must stay behind."""
        self.own_git = [*git_dirs, *(each for each in sources if files.within(each, git_dirs))]

    def _original(self, path: Path) -> Path:
        top, copy = self._kept
        return top / path.relative_to(copy) if paths.is_within(path, copy) else path

    def _is_unsafe(self, git_dir: Path) -> bool:
        top = self._original(git_dir.parent if git_dir.name == ".git" else git_dir)
        if any(paths.is_within(path, top) for path in self.denied):
            return True
        # A rule that covers no file today may cover one in the history.
        if any(rule.base and rule.base.is_relative_to(top) for rule in self._rules):
            return True
        if paths.is_within(top, self._kept.top):  # A tool or an earlier run has fetched it.
            return False
        if any(rule.base in top.parents and "**" in rule.starred for rule in self._rules):
            return True
        configs = (git_dir / "config", *git_dir.glob("modules/**/config"))
        return any(may_hold_credential(files.read(each) or b"") for each in configs)


def _walk(tops: Iterable[Path], skipped: Collection[Path] = ()) -> Iterator[tuple[str, int]]:
    """Yields each path at or below the tops, with its inode if that has several names, or 0."""
    unwanted = {*map(str, (*skipped, paths.state_dir(), paths.config_dir()))}
    waiting = [*map(str, tops)]
    while waiting:
        with suppress(OSError):
            found = os.lstat(path := waiting.pop())
            is_linked = stat.S_ISREG(found.st_mode) and found.st_nlink > 1
            yield path, found.st_dev << 64 | found.st_ino if is_linked else 0
            if stat.S_ISDIR(found.st_mode):
                waiting += {f"{path}/{name}" for name in os.listdir(path)} - unwanted


def _hard_links(
    denied: Sequence[Path], tops: Iterable[Path], git_dirs: Collection[Path]
) -> list[Path]:
    linked = {Path(path): inode for path, inode in _walk(tops, [*denied, *git_dirs]) if inode}
    # A denied folder may be large, and most projects have no hard link at all.
    inodes = {inode for _, inode in _walk(denied if linked else ())}
    return sorted({path for path, inode in linked.items() if inode in inodes}.difference(denied))


def _git_directories(tops: Iterable[Path], known: Collection[Path]) -> list[Path]:
    """Returns the outermost git directories at or below the tops, but for the `known`."""
    heads = (Path(path).parent for path, _ in _walk(tops, known) if path.endswith("/HEAD"))
    found = {at for at in heads if (at / "objects").is_dir() and (at / "refs").is_dir()}
    return sorted(at for at in found if found.isdisjoint(at.parents) and at not in known)
