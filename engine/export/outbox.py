"""Queues the runs that wait for a configured service, and starts the shippers that send them.

The queue is a folder with an empty file for each run.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import TypedDict

from ..config.settings import ExportSettings
from ..config.user import user_config
from ..process.spawn import popen_options
from ..record.chain.signing_key import KEY_VARIABLE
from ..record.events import ExportFailed
from ..record.runs import Run, load
from ..record.writer import Recorder
from ..util import paths
from ..util.errors import CrenelError
from ..util.paths import modified
from .target import KINDS, ExportTarget, Position, ServiceKind, configured, how_to_install

# A shipper's imports take a core for a moment. A run that is shorter starts it as it ends.
START_DELAY = 1

_LIBRARIES = {"otlp": "opentelemetry", "postgres": "psycopg"}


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


def ship_live(settings: ExportSettings, recorder: Recorder) -> None:
    """Queues a run as it begins. Call it on the loop, and `start_shippers` once it is sealed."""
    for kind in configured(settings):
        try:
            Outbox(kind).add(recorder.run_id)
        except OSError as error:
            message = f"this run will not be shipped to {kind}: {error}"
            recorder.event(ExportFailed(msg=message))
    asyncio.get_running_loop().call_later(START_DELAY, start_shippers, settings)


def shipping_warnings(settings: ExportSettings) -> list[str]:
    """Returns warnings for the run's summary, as a background shipper cannot print its own."""
    warnings: list[str] = []
    for kind in configured(settings):
        if not find_spec(_LIBRARIES[kind]):
            warnings.append(f"this run waits to be shipped. {how_to_install(kind)}")
        elif problem := Outbox(kind).problem():
            warnings.append(f"the last attempt to ship failed: {problem}. See `crenel status`")
    return warnings


def start_shippers(settings: ExportSettings) -> None:
    """Starts a shipper per service. A duplicate ends at once; a failed start leaves runs queued."""
    for kind in configured(settings):
        environment = {**os.environ, "PATH": os.defpath}
        environment.pop(KEY_VARIABLE, None)
        with suppress(OSError):
            subprocess.Popen(
                [sys.executable, "-I", "-m", f"{__package__}.shipper", kind],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                # macOS would need a fork for this. The supervisor's session has no terminal either.
                start_new_session=sys.platform == "linux",
                **popen_options(),
            )
