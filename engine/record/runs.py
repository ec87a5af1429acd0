"""Finds runs on disk, reads their metadata, and tells which of them are alive."""

import fcntl
import os
import re
from contextlib import closing, suppress
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple, cast

import orjson

from ..model.zones import MAIN
from ..util import paths
from ..util.clock import epoch, timestamp
from ..util.errors import CrenelError
from ..util.paths import modified
from ..util.text import first_lines
from .line_file import LineFile
from .removals import removal_of, seals_file
from .run_names import default_name
from .schema import (
    FORMAT,
    JSONL_FILES,
    KEEP_MARK,
    LOGS,
    METADATA,
    NETWORK,
    TRACES,
    Counts,
    Metadata,
)

type RunState = Literal["running", "exited", "crashed"]

_ID = re.compile("[0-9a-f]{32}")
# More candidates than this would not help anyone choose.
_CANDIDATES_SHOWN = 10
# No header or body can look like this: their values are strings, with the quotes escaped.
_DENIED = b'"decision":"denied","decision_trace":{'

# The types that each field of the metadata may have. A blank has the first one's empty value.
_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("format", "pid"), (int,)),
    **dict.fromkeys(("id", "state", "cwd", "backend", "started_at"), (str,)),
    **dict.fromkeys(("name", "image", "ended_at", "exit_source"), (NoneType, str)),
    **dict.fromkeys(("duration_ms", "exit_code"), (NoneType, int)),
    "command": (list,),
    "counts": (NoneType, dict),
}
_POD_FIELDS = ("context", "server", "namespace", "name")


class Run(NamedTuple):
    id: str
    folder: Path
    metadata: Metadata
    state: RunState
    problem: str | None = None
    """Why `metadata.json` cannot be used. `metadata` is then a blank that is safe to show."""
    lacks_metadata: bool = False

    @property
    def short_id(self) -> str:
        return self.id[:8]

    @property
    def label(self) -> str:
        """Returns what to call the run in a command that a message suggests.

        That is its name, unless the user chose it: other runs may have that name too.
        """
        name = self.metadata["name"]
        return name if name and name == default_name(self.id) else self.short_id

    @property
    def zones(self) -> list[str]:
        """Returns the names of its zones, `main` first, or none if it has only that one."""
        return self.metadata.get("zones", [])

    def check_zone(self, name: str | None) -> None:
        """Raises `CrenelError` if a name is given, and is not that of one of the run's zones."""
        if name not in (None, MAIN, *self.zones):
            known = ", ".join(self.zones or [MAIN])
            raise CrenelError(f"run {self.short_id} has no zone {name!r}, only {known}")

    @property
    def is_kept(self) -> bool:
        return os.path.lexists(self.folder / KEEP_MARK)


def is_alive(folder: Path) -> bool:
    """Returns whether the recorder still locks the folder. The lock dies with the supervisor."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def wait_for(folder: Path) -> None:
    """Blocks until the recorder unlocks the folder, which it does once the run is sealed."""
    with paths.locked(folder, is_folder=True, shared=True):
        pass


def load(folder: Path) -> Run:
    """Reads the run in `folder`. Its metadata may be missing, damaged or from a later Crenel.

    It never raises: see `Run.problem`.
    """
    run_id, version, missing = folder.name.removeprefix("run_"), FORMAT, False
    state = "running" if is_alive(folder) else "crashed"
    try:
        stored = orjson.loads((folder / METADATA).read_bytes())
        if isinstance(stored["format"], int) and stored["format"] > FORMAT:
            version = stored["format"]
            problem = f"its record has format {version}; this Crenel reads {FORMAT}. Upgrade Crenel"
        else:
            exited = state != "running" and stored["state"] == "exited"
            return Run(run_id, folder, _checked(stored), "exited" if exited else state)
    except FileNotFoundError:
        problem, missing = f"{METADATA} is missing", True
    except OSError as error:
        problem = f"{METADATA} cannot be read: {error.strerror}"
    except (ValueError, KeyError, TypeError):
        problem = f"{METADATA} is damaged"
    blank = {name: types[0]() for name, types in _FIELDS.items()} | {"state": "running"}
    known = {"format": version, "id": run_id, "started_at": timestamp(modified(folder))}
    return Run(run_id, folder, cast(Metadata, blank | known), state, problem, missing)


def all_runs() -> list[Run]:
    """Lists runs newest first, with damaged ones, but none that is being made or removed."""
    runs = [load(folder) for folder in paths.runs_dir().glob("run_*") if _is_run(folder)]
    runs = [run for run in runs if not (run.problem and _in_transit(run))]
    return sorted(runs, key=lambda run: run.metadata["started_at"], reverse=True)


def live_runs() -> list[Run]:
    """Lists the running runs, without opening the others."""
    found = (load(paths.run_dir(folder.name)) for folder in paths.live_dir("").glob("[!.]*"))
    return [run for run in found if run.state == "running" and not run.problem]


def find(reference: str | None) -> Run:
    """Returns the run with this id, name or prefix, in that order; for None, the newest.

    Of several runs with one name it is the newest, and a running one if there is any.
    """
    run = _newest() if reference is None else _lookup(reference)
    if run.metadata["format"] > FORMAT:
        raise CrenelError(f"run {run.short_id}: {run.problem}")
    return run


def elapsed_ms(run: Run) -> float | None:
    """Returns how long a run lasted (a crashed one, until its last write); None if it runs."""
    if run.state == "running" or run.problem:
        return None
    if run.state == "exited":
        return run.metadata["duration_ms"]
    last_write = max(modified(run.folder / name) for name in JSONL_FILES)
    return max(0, last_write - epoch(run.metadata["started_at"])) * 1000


def ended_at(run: Run) -> float:
    """Returns when a run ended, or when it started if that is not known."""
    return epoch(run.metadata["started_at"]) + (elapsed_ms(run) or 0) / 1000


def with_counts(run: Run) -> Run:
    """Gives a crashed run the counts that its end would have written, by reading its files."""
    if run.state == "crashed" and not run.problem:
        with suppress(OSError):
            (lines,) = _occurrences(run.folder / LOGS, b"\n")
            requests, blocked = _occurrences(run.folder / NETWORK, b"\n", _DENIED)
            metadata = run.metadata.copy()
            metadata["counts"] = Counts(lines=lines, requests=requests, blocked=blocked)
            return run._replace(metadata=metadata)
    return run


def draft_of(folder: Path) -> Path:
    """Returns where a run's folder is made and locked, before it appears under its name."""
    return folder.with_name(f".{folder.name}")


def create_locked(folder: Path) -> int:
    """Makes `folder` appear already locked, so that it is never taken for a crashed run's."""
    draft = paths.make_private(draft_of(folder))
    lock = os.open(draft, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    draft.rename(folder)
    return lock


def is_half_made(folder: Path) -> bool:
    """Returns whether a run still lacks the metadata that precedes its first span and command."""
    with suppress(OSError):
        if (folder / TRACES).stat().st_size:
            return False
    has_live_folder = paths.live_dir(folder.name.removeprefix("run_")).is_dir()
    return has_live_folder and not os.path.lexists(folder / METADATA)


def _occurrences(path: Path, *needles: bytes) -> list[int]:
    """Counts each needle in the whole lines of a file."""
    totals = [0] * len(needles)
    with closing(LineFile(path)) as file:
        while block := file.newer()[1]:
            totals = [n + block.count(needle) for n, needle in zip(totals, needles, strict=True)]
    return totals


def _is_run(folder: Path) -> bool:
    return bool(_ID.fullmatch(folder.name.removeprefix("run_"))) and folder.is_dir()


def _in_transit(run: Run) -> bool:
    """Returns whether a run is gone, or lacks metadata as its recorder starts or died early."""
    starting = run.lacks_metadata and (run.state == "running" or is_half_made(run.folder))
    return starting or not run.folder.exists()


def _newest() -> Run:
    for run in all_runs():
        return run
    raise CrenelError("there are no runs yet. Start one with `crenel run -- COMMAND`")


def _lookup(reference: str) -> Run:
    prefix = reference.removeprefix("run_").lower()
    if _ID.fullmatch(prefix) and paths.run_dir(prefix).is_dir():
        return load(paths.run_dir(prefix))
    runs = all_runs()
    if named := [run for run in runs if run.metadata["name"] == reference]:
        return min(named, key=lambda run: run.state != "running")
    matches = [run for run in runs if prefix and run.id.startswith(prefix)]
    if not matches and (removal := removal_of(reference, prefix)):
        raise CrenelError(f"{removal}\nIts seal is in {seals_file()}")
    if not matches:
        raise CrenelError(f"no run matches {reference!r}. See `crenel list --all`")
    if len(matches) > 1:
        raise CrenelError(_ambiguous(reference, matches))
    return matches[0]


def _ambiguous(reference: str, matches: list[Run]) -> str:
    heading = f"{reference!r} matches {len(matches)} runs. Give more of the id:"
    rows = [f"{run.id}  {run.metadata['started_at']}  {run.state}" for run in matches]
    return "\n".join([heading, *first_lines(rows, _CANDIDATES_SHOWN)])


def _checked(stored: Any) -> Metadata:
    if not all(isinstance(stored[name], types) for name, types in _FIELDS.items()):
        raise TypeError
    if not all(isinstance(argument, str) for argument in stored["command"]):
        raise TypeError
    epoch(stored["started_at"])
    if not all(isinstance(flag + text, str) for flag, text in stored.get("options", ())):
        raise TypeError
    if not all(isinstance(name, str) for name in stored.get("zones", ())):
        raise TypeError
    if "pod" in stored and not all(isinstance(stored["pod"][key], str) for key in _POD_FIELDS):
        raise TypeError
    if "resumes" in stored and not _ID.fullmatch(stored["resumes"]):
        raise TypeError
    return stored
