"""Notes where a run's known secrets stand in its checkpoints, and reads them back from there.

Checkpoints are not redacted, and a variable's value or a deleted `.env` is gone once the run ends.
With these notes a report can still mask it. They hold places alone: no byte or hash of a secret.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ...record.redaction.known_secrets import KnownSecrets
from ...util import paths
from ..checkpoints.changes import Changes, Step, is_unread
from ..checkpoints.history import History
from ..checkpoints.store import Store

# A larger file is not searched, and no report shows it.
SEARCHED_BYTES = 4_000_000
# Stands, in place of a content's id, for a step's paths, link targets and refs.
_NAMES = ""


class Sightings:
    """Keeps one file of places for each step, in a folder that goes with the run's checkpoints."""

    def __init__(self, history: History) -> None:
        self._history, self._folder = history, history.folder / "sightings"
        self._known = KnownSecrets()
        """It is kept between searches, since making it ready takes longer than a step's search."""
        self._searched: set[str] = set()

    def expect(self) -> bool:
        """Notes that the run knows secrets, and returns whether it has checkpoints."""
        if has_checkpoints := self._history.exists():
            paths.make_private(self._folder)
        return has_checkpoints

    def unsearched(self) -> list[Step]:
        """Lists the steps that may hold a secret which `secrets` does not give."""
        steps = self._history.steps() if self._folder.exists() else ()
        new = (step for step in steps if step.number and step.digest not in self._searched)
        return [step for step in new if not self._file(step).exists()]

    def search(self, values: Iterable[str]) -> None:
        """Searches the steps that are new."""
        for value in values:
            self._known.add(value)
        with closing(Store()) as store:
            for step in self.unsearched():
                changes = self._history.load(step.digest)
                places: dict[bytes, tuple[str, int, int]] = {}
                for source in _sources(changes):
                    data = _read(source, changes, store)
                    for start, end, *_ in self._known.find(data):
                        places.setdefault(data[start:end], (source, start, end))
                paths.write_private(self._file(step), json.dumps([*places.values()]).encode())
                self._searched.add(step.digest)

    def secrets(self, store: Store) -> Iterator[str]:
        """Yields each secret that was seen, as it was written there."""
        for file in self._folder.glob("[!.]*"):
            if places := json.loads(file.read_bytes()):
                changes = self._history.load(file.name)
                for source, start, end in places:
                    yield os.fsdecode(_read(source, changes, store)[start:end])

    def _file(self, step: Step) -> Path:
        return self._folder / step.digest


def _sources(changes: Changes) -> set[str]:
    states = (state for change in changes.files for state in (change.old, change.new) if state)
    files = (state for state in states if state.is_file and not is_unread(state))
    return {_NAMES, *(state.content for state in files if state.size <= SEARCHED_BYTES)}


def _read(source: str, changes: Changes, store: Store) -> bytes:
    if source != _NAMES:
        return store.read(source)
    names = [*changes.left_out, *(each or "" for change in changes.git for each in change)]
    for path, *states, _ in changes.files:
        names += path, *(state.content for state in states if state and state.is_link)
    return os.fsencode("\0".join(names))
