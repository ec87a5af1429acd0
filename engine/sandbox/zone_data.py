"""Keeps the data of a project's zones from run to run.

A zone has numbered sets of data, and a run takes the first that no live run has. A set is in use
for as long as the run that it names holds its live folder, so a crash leaves no lock behind.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ..model.mount import Mount
from ..model.project import Project
from ..record import runs
from ..util import paths

_DATA = "zone-data"


class DataSet(NamedTuple):
    folder: Path

    @property
    def zone(self) -> str:
        return self.folder.parent.name

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def key(self) -> str:
        """Returns what names the set in an engine, which other users may share."""
        return _digest(self.folder)

    @property
    def volume_marker(self) -> Path:
        """Returns the file that says that an engine has volumes of this set."""
        return self.folder / "has-volumes"

    @property
    def last_use(self) -> dict[str, str]:
        """Returns the `run` that took the set last, and the folder of its `project`."""
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "last-use.json").read_bytes())
        return {"run": "", "project": ""}

    def is_in_use(self) -> bool:
        run = self.last_use["run"]
        return bool(run) and runs.is_alive(paths.live_dir(run))

    def mounts(self, targets: Iterable[Path]) -> list[Mount]:
        """Makes a folder of the host for each place in the sandbox."""
        return [
            Mount(paths.make_private(self.folder / _folder_name(at)), at, read_only=False)
            for at in targets
        ]

    def volume_name(self, target: Path) -> str:
        return f"crenel-data-{self.zone}-{self.key}-{_digest(target)[:8]}"


def claim(project: Project, zone: str, run_id: str, resumes: str | None) -> DataSet:
    """Gives a run the set of the run that it resumes, or else the first one that is free."""
    folder = project.state / _DATA / zone
    with exclusive():
        former = [each for each in _sets(folder, "*") if each.last_use["run"] == resumes]
        numbered = (DataSet(folder / str(number)) for number in count(1))
        found = next(each for sets in (former, numbered) for each in sets if not each.is_in_use())
        use = {"run": run_id, "project": str(project.folder)}
        paths.write_private(found.folder / "last-use.json", json.dumps(use).encode())
    return found


def data_sets(project: Project | None) -> list[DataSet]:
    """Returns the sets of one project, or those of all."""
    if project:
        return _sets(project.state / _DATA, "*/*")
    return _sets(paths.state_dir() / "projects", f"*/{_DATA}/*/*")


def exclusive() -> AbstractContextManager[None]:
    """Holds the lock from the finding that a set is free until it is taken or removed."""
    return paths.locked(paths.make_private(paths.state_dir()) / "zone-data.lock")


def _sets(folder: Path, pattern: str) -> list[DataSet]:
    found = (DataSet(path) for path in folder.glob(pattern) if path.name.isdecimal())
    return sorted(found, key=lambda each: (each.folder.parent, each.number))


def _folder_name(target: Path) -> str:
    return f"{quote(os.fsencode(target.name), safe='')[:100]}-{_digest(target)[:8]}"


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]
