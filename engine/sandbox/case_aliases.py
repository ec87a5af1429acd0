"""Keeps guard mounts in force where case is ignored, and `.ENV` is `.env` without its mount.

A kernel has one entry for a folder, so a folder's mount holds if the file system gives every
spelling one identity. A file has an entry for each spelling, and needs a mount on each.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..guest.channel import MessageChannel
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.files import within
from ..workspace.monitor_process import GitMounts
from .transport import inspect

# Each is a mount. Enough for .env and .env.local.
SPELLING_LIMIT = 700

# What Unicode's folding and normalisation, or a table of capitals, may turn into plain ASCII.
_ALIKE = {
    "i": "\u0130\u0131",
    "k": "\u212a",
    "s": "\u017f",
    ";": "\u037e",
    "`": "\u1fef",
    "ss": "\xdf\u1e9e",
    "st": "\ufb05\ufb06",
    "ff": "\ufb00",
    "fi": "\ufb01",
    "fl": "\ufb02",
    "ffi": "\ufb03",
    "ffl": "\ufb04",
}
# HFS+ ignores the first anywhere, and Windows the second at the end. Then spellings have no end.
_IGNORED = ("\u200c", ".")


class _Guard(NamedTuple):
    mount: Mount
    path: Path
    """The path that it protects, on the host."""
    protects_git: bool
    best_effort: bool
    """Whether the quarantine makes up for its failure, as it cannot for a real git directory."""
    aliases: list[Path]
    """Its target, with one name at a time in another spelling."""


class CaseAliasMounts:
    def __init__(self, mounts: Sequence[Mount], git: GitMounts) -> None:
        self._mounts = {mount.target: mount for mount in mounts}
        self._git_dirs = git.git_dirs
        self._private = {mount.target for mount in git.mounts}
        self._others: dict[Path, list[str]] = {}
        folders = tuple(f"{target}/" for target in self._mounts)  # Text is quicker than paths.
        nested = (mount for mount in mounts if str(mount.target).startswith(folders))
        found = filter(None, map(self._guard, nested))
        guards = sorted(found, key=lambda guard: (guard.best_effort, len(guard.path.parts)))
        self._guards = [guard for guard in guards if guard.aliases]
        self._more: dict[Path, Mount] = {}
        self._kept = [guard.mount.target for guard in guards]
        for guard in self._guards:
            if not guard.path.is_dir():
                self._add(guard.mount, _every_spelling(guard.path, self._room()))

    def mounts(self) -> list[Mount]:
        """Returns the given mounts and those for other spellings, outer ones first."""
        return [*(self._mounts | self._more).values()]

    def mask_open_aliases(self, init: MessageChannel, empty: Path) -> bool:
        """Masks the other spellings of the folders on the way to each failed guard of git's.

        Returns whether the sandbox must start again. Only a trial can tell that this is needed:
        where all spellings have one identity, such a mask would hide the folder itself.
        """
        before = len(self._more)
        for guard in self._failed(init, [guard for guard in self._guards if guard.protects_git]):
            for step in (guard.mount.target, *guard.mount.target.parents):
                others = map(step.with_name, self._other_names(step))
                is_open = any(within(alias, [other]) for other in others for alias in guard.aliases)
                if is_open and (under := self._under(step)) and under.source.is_dir():
                    names = _every_spelling(under.source, self._room())
                    self._add(Mount(empty, step, read_only=True), names)
        return len(self._more) > before

    def check(self, init: MessageChannel, say: Callable[[str], None]) -> None:
        """Warns if a best-effort guard fails, and raises CrenelError if any other does.

        Through the relay, the run also ends if a guard's mount is lost later.
        """
        if self._kept:
            inspect(init, (*self._kept, *self._more), watch=True)
        failed = self._failed(init, self._guards)
        for guard in failed:
            if not guard.best_effort:
                raise _cannot_guard(guard.path)
            if own := self._mounts.get(guard.path):
                from ..workspace.git.quarantine.private_copies import note_bypass

                note_bypass(own.source)
        if failed:
            say(
                f"{failed[0].path} can be written under another spelling, since its file system "
                "ignores case. What git would run there is quarantined, not prevented"
            )

    def _failed(self, init: MessageChannel, guards: list[_Guard]) -> list[_Guard]:
        if not guards:
            return []
        # The target comes last, since a folder keeps the spelling by which it was last found.
        ways = [[*guard.aliases, guard.mount.target] for guard in guards]
        unmounted = {*map(Path, inspect(init, chain(*ways)).unmounted)}
        return [
            guard._replace(aliases=[*filter(unmounted.__contains__, way)])
            for guard, way in zip(guards, ways, strict=True)
            if unmounted & {*way}
        ]

    def _add(self, mount: Mount, names: list[str]) -> None:
        targets = (mount.target.with_name(name) for name in names if name != mount.target.name)
        self._more |= {target: mount._replace(target=target) for target in targets}

    def _room(self) -> int:
        return SPELLING_LIMIT - len(self._more)

    def _guard(self, mount: Mount) -> _Guard | None:
        target = mount.target
        if not (under := self._under(target)) or target.is_relative_to(guest_paths.HOME):
            return None
        path = under.source
        itself, is_private = mount.source == path, target in self._private
        is_pin = not mount.read_only and path.is_dir()
        if is_private and not self._private.isdisjoint(target.parents):
            return None
        if is_private and target.name == ".git" and path.is_relative_to(paths.state_dir()):
            return None  # In an isolated run's copy, only an empty mount point is there.
        if (itself and under.read_only) or (is_pin and not is_private):
            return None
        aliases = [
            step.with_name(name) / target.relative_to(step)
            for step in (target, *target.parents)
            for name in self._other_names(step)
        ]
        is_git_dir = path in self._git_dirs
        best_effort = path in self._private and (itself or not mount.read_only) and not is_git_dir
        return _Guard(mount, path, best_effort or is_git_dir, best_effort, aliases)

    def _other_names(self, target: Path) -> list[str]:
        if target not in self._others:
            under = self._under(target)
            self._others[target] = other_names(under.source) if under else []
        return self._others[target]

    def _under(self, target: Path) -> Mount | None:
        """Returns what would be at `target`, if it had no mount of its own."""
        outer = next(filter(None, map(self._mounts.get, target.parents)), None)
        return outer and Mount(
            outer.source / target.relative_to(outer.target), target, outer.read_only
        )


def other_names(path: Path) -> list[str]:
    """Returns samples of the names that reach the same entry of its folder, one for each kind."""
    name = path.name
    tried = {name.swapcase(), *(name + ignored for ignored in _IGNORED), *_normal_forms(name)}
    found = [other for other in tried - {name} if os.path.lexists(f"{path.parent}/{other}")]
    with suppress(OSError):
        if found and name in (listed := os.listdir(path.parent)):
            return [other for other in found if other not in listed]
    return found


def _normal_forms(name: str) -> list[str]:
    if name.isascii():
        return []
    from unicodedata import normalize

    return [normalize("NFC", name), normalize("NFD", name)]


def _every_spelling(path: Path, most: int) -> list[str]:
    """Returns the names of a file or folder, or none unless they are all known and few enough."""
    if not path.name.isascii() or other_names(path) != [path.name.swapcase()]:
        return []
    names = [*islice(_spelled(path.name.lower()), most + 1)]
    return [name for name in names if len(names) <= most and os.path.lexists(path.with_name(name))]


def _spelled(name: str) -> Iterator[str]:
    if not name:
        yield ""
        return
    starts = [(letter, 1) for letter in sorted({name[0], name[0].upper()})]
    starts += [(c, len(plain)) for plain in _ALIKE if name.startswith(plain) for c in _ALIKE[plain]]
    for start, size in starts:
        yield from (start + rest for rest in _spelled(name[size:]))


def _cannot_guard(path: Path) -> CrenelError:
    fix = "Move it out of the folders that the sandbox is given"
    if not path.is_dir():
        fix += ", or into a folder of its own and protect that"
    return CrenelError(
        f"{path} cannot be protected, so nothing was run: its file system ignores case, and "
        f"the sandbox could reach it under another spelling. {fix}, or use a case-sensitive volume"
    )
