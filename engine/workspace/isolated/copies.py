"""Finds and locks the private copies of isolated runs, and keeps what is known of each.

A copy belongs to a chain of runs: the one that made it, whose id it has, and those that resumed it.
This module is light, so that any command can ask about copies.
"""

import json
import os
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from ...record.runs import all_runs, load
from ...util import paths
from ...util.errors import CrenelError

if TYPE_CHECKING:
    from ...config.settings import ProjectSettings

_INFO, _SNAPSHOT = "copy.json", "snapshot"
# Seconds by which the time of one boot may seem to move, as the clock is corrected.
_CLOCK_DRIFT = 5


class CopyInfo(NamedTuple):
    """Holds what is known of a copy. It is stored as JSON."""

    workspace: str
    """The user's folder, of which it is a copy."""
    runs: Sequence[str] = ()
    """The runs that have worked in it, oldest first."""
    holder: str | None = None
    """The run that has claimed it, until that run's last checkpoint is taken."""
    cleaned_in_boot: float | None = None
    """For a spare that is just as its manifest says, the `boot_time` when it was made so."""
    left_out: Sequence[str] = ()
    """For such a spare, the paths that the settings left out of its snapshot."""

    @property
    def is_clean(self) -> bool:
        """Says whether a spare needs no check. A loss of power may have cut its files short."""
        cleaned = self.cleaned_in_boot
        return cleaned is not None and abs(cleaned - boot_time()) < _CLOCK_DRIFT


class WorkspaceCopy:
    """Names the parts of one copy's folder, and reads and updates its `CopyInfo`."""

    def __init__(self, folder: Path) -> None:
        self.id, self.folder = folder.name, folder
        self.files = folder / "files"
        """What the sandbox has at the workspace's path. A sandbox wrote it: follow no link."""
        self.git = folder / "git"
        """The private git directories."""
        self.snapshot = folder / _SNAPSHOT
        """The files as a checkpoint last found them, so that the next need not read them again."""
        self.manifest, self.listings = folder / "manifest", folder / "listings"
        """What the `TreeMirror` and the `WatchedTree` know of the files."""
        self._is_locked = False

    @classmethod
    def with_id(cls, copy_id: str) -> Self:
        return cls(copies_dir() / copy_id)

    @classmethod
    def for_run(cls, settings: "ProjectSettings", run_id: str) -> Self:
        """Returns the copy in which an isolated run is to work. It may not exist yet."""
        return cls.with_id(settings.copy_id or run_id)

    def exists(self) -> bool:
        return (self.folder / _INFO).exists()

    def info(self) -> CopyInfo:
        """Reads what is known of the copy. Raises CrenelError if it is released or damaged."""
        try:
            stored = json.loads((self.folder / _INFO).read_bytes())
            return CopyInfo(**{name: stored[name] for name in CopyInfo._fields if name in stored})
        except FileNotFoundError:
            raise self._released() from None
        except (ValueError, TypeError):
            raise CrenelError(f"{self.folder / _INFO} is damaged") from None

    def save(self, info: CopyInfo) -> None:
        """Replaces what is known of the copy. Hold `locked` from the reading until here."""
        with paths.writing_private(self.folder / _INFO) as file:
            file.write(json.dumps(info._asdict()).encode())

    def forget(self) -> None:
        """Makes the folder no copy any more, ahead of its removal."""
        (self.folder / _INFO).unlink(missing_ok=True)

    def remove_run_files(self) -> None:
        """Removes all that runs have kept beside the files, such as their commits."""
        from ..git.isolated import pins

        pins.recycle(self.git)
        kept = self.files, self.git, self.snapshot, self.manifest, self.listings
        for path in {*self.folder.iterdir()} - {*kept, self.folder / _INFO}:
            (paths.remove_tree if path.is_dir() else os.unlink)(path)

    @property
    def workspace(self) -> Path:
        return Path(self.info().workspace)

    @contextmanager
    def locked(self, *, wait: bool = True) -> Generator[CopyInfo]:
        """Keeps other processes from claiming or releasing the copy, and yields its info.

        A live run does not hold it. Blocks on one object may nest. Raises CrenelError if the copy
        is released, and without `wait` BlockingIOError if another process holds the lock.
        """
        with ExitStack() as stack:
            if not self._is_locked:
                try:
                    stack.enter_context(paths.locked(self.folder, is_folder=True, wait=wait))
                except FileNotFoundError:
                    raise self._released() from None
                self._is_locked = True
                stack.callback(setattr, self, "_is_locked", False)
            yield self.info()

    def is_in_use(self) -> bool:
        """Says whether a run works in the copy, or was killed and is not recovered yet."""
        with suppress(CrenelError):
            return bool((holder := self.info().holder) and paths.private_dir(holder).exists())
        return False

    def has_unapplied_work(self) -> bool:
        """Says whether the copy has work that exists nowhere else, or may yet get some.

        So a copy that is in use counts, and one whose info is damaged.
        """
        from ..apply.unapplied import has_unapplied_work

        try:
            return self.is_in_use() or any(map(has_unapplied_work, self.info().runs))
        except CrenelError:
            return self.exists()

    def release(self, *, force: bool = False) -> bool:
        """Gives the copy up, to be recycled or removed. Returns whether it has gone.

        It stays if a live run uses it and, without `force`, if it has unapplied work.
        """
        from .spares import release

        return release(self, force=force)

    def _released(self) -> CrenelError:
        return CrenelError(f"the private copy of run {self.id[:8]} is no longer kept")


def boot_time() -> float:
    """Returns about when the machine was started. It moves on while the machine sleeps."""
    return time.time() - time.monotonic()


def copies_dir() -> Path:
    return paths.state_dir() / "copies"


def spares_dir() -> Path:
    """Returns the folder of the copies that belong to no run, and wait for the next."""
    return paths.state_dir() / "spares"


def fresh_homes_dir() -> Path:
    """Returns the folder in which an isolated run's `--fresh-home` is `HOME_ID/home`."""
    return paths.state_dir() / "fresh-homes"


def kept_databases(home_id: str) -> Path:
    """Returns the folder of the databases that a run could not give back to the project's home."""
    return fresh_homes_dir() / home_id / "databases"


def all_copies(folder: Path | None = None) -> list[WorkspaceCopy]:
    """Lists the copies that belong to runs, or else those in `folder`."""
    folder = folder or copies_dir()
    with suppress(FileNotFoundError):
        found = (WorkspaceCopy(folder / name) for name in sorted(os.listdir(folder)))
        return [copy for copy in found if copy.exists()]
    return []


def copy_of(run_id: str) -> WorkspaceCopy | None:
    """Returns the copy that a run worked in. It is None for a shared run, and once released."""
    if (own := WorkspaceCopy.with_id(run_id)).exists():
        return own
    for copy in all_copies():
        with suppress(CrenelError):
            if run_id in copy.info().runs:
                return copy
    return None


def chain_of(run_id: str) -> list[str]:
    """Returns the runs that share a run's copy, oldest first, even once the copy is released."""
    if copy := copy_of(run_id):
        return [*copy.info().runs] or [run_id]
    if not (copy_id := load(paths.run_dir(run_id)).metadata.get("copy_id")):
        return [run_id]
    return [run.id for run in reversed(all_runs()) if run.metadata.get("copy_id") == copy_id]


def runs_with_unapplied_work() -> set[str]:
    """Returns the ids of all runs, resumed ones too, whose copy has unapplied work."""
    found: set[str] = set()
    for copy in filter(WorkspaceCopy.has_unapplied_work, all_copies()):
        found.add(copy.id)
        with suppress(CrenelError):
            found.update(copy.info().runs)
    return found


def snapshot_files() -> list[Path]:
    """Returns the snapshots of all copies and spares, whose contents the store must keep."""
    return [file for at in (copies_dir(), spares_dir()) for file in at.glob(f"*/{_SNAPSHOT}")]
