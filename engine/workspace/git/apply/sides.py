"""Reads the sides of one repository's merge, and gathers what the merge decides."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...checkpoints.changes import GitChange
from ..command import GitError
from ..config import HostGit
from ..isolated.mirror import Mirror
from ..repositories import is_repository
from ..sync import refs
from ..sync.discovery import read_layout
from ..sync.host_repository import HostRepository
from ..sync.state import GitState, Key, Updates, is_shared, objects_of
from .scratch import ScratchRepository

# How many of the user's refs mark where their history need not be sent.
_KNOWN_LIMIT = 256
_READ_ATTEMPTS = 5


class Sides:
    """Holds a repository as it was last applied, as the run has it, and as the user has it now.

    All three are keyed by the user's git directories.
    """

    def __init__(self, mirror: Mirror, marks: Sequence[str], git: HostGit) -> None:
        self.mirror, self.common, self._git = mirror, mirror.original.common, git
        self.start = mirror.last_mark([])
        self.base = mirror.last_mark(marks)
        mirrored = HostRepository(mirror.layout(), git, mirror.common.parent, None)
        state = mirrored.read()
        for _ in range(_READ_ATTEMPTS):  # A live run's sync may be writing it.
            earlier, state = state, mirrored.read()
            if not state.differences(earlier):
                break
        self.run = mirror.as_original(state)
        self.changed = self.run.differences(self.base)
        self.updates: Updates = {}
        """What is to be written to the user's repository."""
        self.brought: list[str] = []
        """The run's commits whose work those updates hold, with all that they lead to."""

    @cached_property
    def host(self) -> HostRepository:
        """Reads the user's repository. Raises GitError if it has gone."""
        if not is_repository(self.common):
            raise GitError("it is no longer a repository")
        shown = {
            at: top for at, top, _ in self.mirror.original.shown if os.path.exists(at / "HEAD")
        }
        layout = read_layout(self.common, shown, self._git)
        if layout.algorithm != self.mirror.original.algorithm:
            raise GitError("it was made anew with another hash function")
        host = HostRepository(layout, self._git, self.mirror.common.parent, None)
        host.state = host.read()
        return host

    @property
    def user(self) -> GitState:
        return self.host.state

    @cached_property
    def scratch(self) -> ScratchRepository:
        return ScratchRepository(self.mirror, self.host, self.shallow)

    @cached_property
    def shallow(self) -> set[str]:
        """Returns where history is to end: as it does, and at what only a shallow fetch got."""
        fetched = {
            key.name for key in self.changed & self.run.values.keys() if key.kind == "shallow"
        }
        fetched -= self.host.git().look_up(fetched).keys()
        return fetched.union(self.user.of_kind(self.common, "shallow"))

    def setting(self, name: str) -> str | None:
        """Returns the value that the user's git has for a setting in this repository."""
        return self._settings.get(name)

    @cached_property
    def _settings(self) -> dict[str, str | None]:
        return {each.key: each.value for each in self._git.settings(self.common)}

    @cached_property
    def identity(self) -> str:
        """Returns the user's `NAME <ADDRESS>`, for the commits that an apply adds."""
        usual = {"user.name": "Crenel", "user.email": "crenel@localhost"}
        name, address = (re.sub("[<>\n]", "", self.setting(key) or usual[key]) for key in usual)
        return f"{name} <{address}>"

    def head(self, state: GitState, git_dir: Path) -> Key:
        """Returns the ref that a commit would move: the current branch, or else `HEAD` itself."""
        key = Key(git_dir, "ref", "HEAD")
        return Key(self.common, "ref", name) if (name := refs.target(state.get(key))) else key

    def tip(self, state: GitState, git_dir: Path) -> str | None:
        value = state.get(self.head(state, git_dir))
        return None if refs.target(value) else value

    def changes(self) -> list[GitChange]:
        """Returns the updates as changes, each under the checkout that may make it."""
        if not self.updates:
            return []
        shown = [checkout.git_dir for checkout in self.host.layout.shown]
        homes = {self.head(self.user, git_dir): git_dir for git_dir in shown}
        usual = shown[0] if shown else self.common
        return [
            GitChange(
                str(homes.get(key, usual) if is_shared(key.kind, key.name) else key.git_dir),
                *key[1:],
                self.user.get(key),
                value,
            )
            for key, value in self.updates.items()
            if value != self.user.get(key)
        ]

    def transfer(self) -> None:
        """Gives the user's repository the objects that the updates need, and moves no ref."""
        if not self.updates:
            return
        now = self.host.read()
        heads = [self.head(self.user, git_dir) for git_dir, *_ in self.host.layout.shown]
        if heads != [self.head(now, git_dir) for git_dir, *_ in self.host.layout.shown]:
            raise GitError("you switched branches in the meantime")
        named = (key for key in now.values if key.kind == "ref" and refs.is_shared(key.name))
        known = now.objects([*heads, *named][:_KNOWN_LIMIT])
        tips = {oid for key, value in self.updates.items() for oid in objects_of(key, value)}
        self.scratch.transfer(tips, known & self.scratch.git.look_up(known).keys())
        self.scratch.transfer_lfs()


@dataclass
class MergeReport:
    """Gathers, from all the repositories, what the user is told and what outer ones must know."""

    commits: list[str] = field(default_factory=list[str])
    conflicts: list[str] = field(default_factory=list[str])
    notes: list[str] = field(default_factory=list[str])
    replaced: dict[str, str] = field(default_factory=dict[str, str])
    """Maps a submodule's commit in the run to the one that holds its work for the user."""
