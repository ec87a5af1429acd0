"""Makes the mirror of a repository, and remembers which of the user's each mirror stands for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....model.mount import Mount
from ....util import paths
from .. import state_file
from ..command import borrow_objects, init_repository
from ..config import render
from ..config_allowlist import for_new_repository
from ..directory import Directory
from ..sync import refs
from ..sync.host_repository import HostRepository
from ..sync.private_clone import Reflogs, write_state
from ..sync.state import Checkout, GitState, Layout

START = "start"
"""The mark under which the state of each repository at the start is kept."""


@dataclass
class Mirror:
    """Pairs one of the user's repositories with its mirror."""

    original: Layout
    common: Path
    """The mirror's own common git directory."""
    pins: list[Path]

    @property
    def depth(self) -> int:
        """Returns how many folders deep the outermost work tree lies."""
        return min((len(top.parts) for _, top, _ in self.original.shown if top), default=0)

    def place_of(self, git_dir: Path) -> Path:
        """Returns what the mirror has for one of the user's git directories."""
        return self.common / git_dir.relative_to(self.original.common)

    def layout(self) -> Layout:
        original = self.original
        checkouts = [
            each._replace(git_dir=self.place_of(each.git_dir)) for each in original.checkouts
        ]
        kind = {"is_bare": original.is_bare, "is_partial": original.is_partial}
        return Layout(self.common, checkouts, original.algorithm, **kind)

    def as_mirrored(self, state: GitState) -> GitState:
        """Returns a state of the user's repository, keyed by the mirror's git directories."""
        return _moved(state, {at: self.place_of(at) for at, *_ in self.original.checkouts})

    def as_original(self, state: GitState) -> GitState:
        """Returns a state of the mirror, keyed by the user's git directories."""
        return _moved(state, {self.place_of(at): at for at, *_ in self.original.checkouts})

    def save_mark(self, mark: str, state: GitState) -> None:
        """Keeps a state of the mirror, keyed by the user's git directories, under a name."""
        state_file.save(self.common.parents[1] / mark, state)

    def last_mark(self, marks: Sequence[str]) -> GitState:
        """Returns the state under the last of the marks that it has, or else that at the start."""
        folders = (self.common.parents[1] / mark for mark in (*reversed(marks), START))
        return state_file.load(next(filter(Path.exists, folders), self.common), GitState)


@dataclass
class SavedMirrors:
    """Holds what a later run in the same copy, and an apply, must know."""

    workspace: Path
    files: Path
    """The copy of the workspace."""
    mirrors: list[Mirror] = field(default_factory=list[Mirror])
    mounts: list[Mount] = field(default_factory=list[Mount])
    git_dirs: list[Path] = field(default_factory=list[Path])
    work_trees: dict[Path, Path] = field(default_factory=dict[Path, Path])
    notes: list[str] = field(default_factory=list[str])

    @classmethod
    def load(cls, git_folder: Path) -> "SavedMirrors":
        """Reads the file. A run that was killed before it had one has no mirrors."""
        try:
            return state_file.load(git_folder / "mirrors", cls)
        except FileNotFoundError:
            return cls(git_folder, git_folder)

    def save(self, git_folder: Path) -> None:
        state_file.save(git_folder / "mirrors", self)

    def in_copy(self, path: Path) -> Path:
        return self.files / path.relative_to(self.workspace)

    def add(
        self, host: HostRepository, logs: Reflogs, pins: list[Path], git_folder: Path
    ) -> Mirror:
        """Makes a mirror with the state that `host` has read, and with no hook or program."""
        layout, common = host.layout, host.layout.common
        # Lists of changes call a repository by its folder's name, which must not be `.git`.
        name = common.parent.name if common.name == ".git" else common.name
        place = paths.make_private(git_folder / f"mirrors/{len(self.mirrors)}/git") / (name or "_")
        self.mirrors.append(mirror := Mirror(layout, place, pins))
        init_repository(place, layout.algorithm, None, layout.is_bare)
        borrow_objects(place, pins)
        write_state(host, {key: log for key, log in logs.items() if key[1] == refs.STASH}, place)
        Directory(place).append("config", render(for_new_repository(host.config(common, "config"))))
        for checkout in layout.shown:
            self._point_to_copy(mirror, checkout)
        return mirror

    def _point_to_copy(self, mirror: Mirror, checkout: Checkout) -> None:
        """Names the work tree in the copy, by which an undo of some paths finds their entries."""
        place = mirror.place_of(checkout.git_dir)
        (place / "config.worktree").unlink(missing_ok=True)
        if not checkout.work_tree:
            return
        top = self.in_copy(checkout.work_tree)
        if place == mirror.common:
            Directory(place).append("config", render([("core.worktree", str(top))]))
        else:
            (place / "gitdir").write_bytes(os.fsencode(f"{top}/.git\n"))


def _moved(state: GitState, places: dict[Path, Path]) -> GitState:
    return GitState(
        {key._replace(git_dir=places[key.git_dir]): value for key, value in state.values.items()},
        {places[git_dir]: index for git_dir, index in state.indexes.items()},
    )
