"""Tracks the runs that wait for a configured service: a folder with an empty file for each."""

import fcntl
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TypedDict

from ..config.settings import ExportSettings
from ..config.user import user_config
from ..record.runs import Run, load
from ..util import paths
from ..util.errors import CrenelError
from ..util.paths import modified
from .target import KINDS, ExportTarget, Position, ServiceKind, configured


class Outbox:
    """Queues runs for a kind of service, so that they follow when its URL is corrected."""

    def __init__(self, kind: ServiceKind) -> None:
        self._folder = paths.state_dir() / "outbox" / kind
        self._problem = self._folder / "problem"

    def add(self, run_id: str) -> None:
        (paths.make_private(self._folder) / f"run_{run_id}").touch(0o600)

    def remove(self, run_id: str) -> None:
        (self._folder / f"run_{run_id}").unlink(missing_ok=True)

    def send_to_back(self, run_id: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._folder / f"run_{run_id}")

    def holds(self, run_id: str) -> bool:
        return os.path.exists(self._folder / f"run_{run_id}")

    def runs(self) -> list[Run]:
        """Returns the waiting runs, longest-waiting first, and forgets any that were removed."""
        found: list[Run] = []
        for mark in sorted(self._folder.glob("run_*"), key=modified):
            if (folder := paths.runs_dir() / mark.name).is_dir():
                found.append(load(folder))
            else:
                mark.unlink(missing_ok=True)
        return found

    def problem(self) -> str | None:
        """Returns why the last attempt failed."""
        with suppress(OSError):
            return self._problem.read_text(errors="replace") or None
        return None

    def set_problem(self, problem: str | None) -> None:
        with suppress(OSError):
            if problem:
                self._problem.write_text(problem, errors="replace")
            else:
                self._problem.unlink()

    @contextmanager
    def serving(self) -> Generator[bool]:
        """Yields whether this process got the outbox's lock. Its id is then in `shipper`."""
        with open(self._folder / "shipper", "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
                return
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            try:
                yield True
            finally:
                lock.truncate(0)


class Backlog(TypedDict):
    service: ServiceKind
    url: str
    runs: list[str]
    entries: int
    problem: str | None


def backlogs(config: ExportSettings) -> list[Backlog]:
    return list(map(_backlog, configured(config).values()))


def is_waiting(run: Run) -> bool:
    """Returns whether the run waits to be shipped to a service that is still configured."""
    kinds = {kind for kind in KINDS if Outbox(kind).holds(run.id)}
    try:
        return bool(kinds and kinds & configured(user_config()).keys())
    except CrenelError:
        return True


def _backlog(target: ExportTarget) -> Backlog:
    outbox = Outbox(target.kind)
    runs = outbox.runs()
    return {
        "service": target.kind,
        "url": target.shown,
        "runs": [run.id for run in runs],
        "entries": sum(_unshipped(run, target) for run in runs),
        "problem": outbox.problem() if runs else None,
    }


def _unshipped(run: Run, target: ExportTarget) -> int:
    from ..audit import entries

    try:
        return max(0, entries.count(run.folder) - Position(target.position_file(run)).entries)
    except CrenelError:
        return 0
