"""Redacts what goes into a report, with every secret of the run that can still be told."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..guest.secret_file_names import FILE_LIMIT, holds_secrets
from ..model.project import Project
from ..record.redaction.redactor import Redactor
from ..record.redaction.secret_values import add_variables
from ..record.runs import Run
from ..record.schema import DAMAGE
from ..util.cpu_limit import OutOfTime, cpu_limit
from ..util.errors import CrenelError
from ..workspace.checkpoints.changes import FileState
from ..workspace.checkpoints.history import History
from ..workspace.checkpoints.store import Store
from ..workspace.diff.merge import Contents
from ..workspace.secrets.file_reader import SIZE_LIMIT, secrets_of
from ..workspace.secrets.preview import add_workspace_secrets
from ..workspace.secrets.secret_files import VALUE_LIMIT
from ..workspace.secrets.sightings import Sightings

# Seconds of CPU for the versions of secrets' files that the checkpoints hold.
_CPU_FOR_VERSIONS = 5


class ReportRedactor(Redactor):
    """Knows the secrets that the run saw in its checkpoints.

    A run of an earlier release noted none, and a secret may become known late. So this also knows
    those in the environment, in the workspace as it is now, and in each changed file of secrets.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        history = History(run.id)
        self.unsearched: set[str] | None = None
        """The paths whose content may hold a secret that is not known here. None means all."""
        with suppress(CrenelError, OSError, *DAMAGE):
            self._add_sightings(history)
        add_variables(os.environ, self.known)
        if os.path.isdir(workspace := run.metadata["cwd"]):
            add_workspace_secrets(Project.at(Path(workspace)), self.known, lambda _event: None)
        # Checkpoints that cannot be read give no diff either.
        with suppress(CrenelError, OSError, ValueError, OutOfTime), cpu_limit(_CPU_FOR_VERSIONS):
            self._add_versions(history, workspace)

    def _add_sightings(self, history: History) -> None:
        sightings = Sightings(history)
        steps = sightings.unsearched()
        for secret in sightings.secrets(Store()):
            self.known.add(secret)
        self.unsearched = {file.path for step in steps for file in history.load(step.digest).files}

    def _add_versions(self, history: History, workspace: str) -> None:
        room, contents = len(self.known.names) + VALUE_LIMIT, Contents(Store())
        for path, state in [*dict.fromkeys(_versions(history))][:FILE_LIMIT]:
            if contents.has(state):
                for _, value in secrets_of(workspace, path, contents.read(state)[:SIZE_LIMIT]):
                    if len(self.known.names) < room:
                        self.known.add(value)


def _versions(history: History) -> Iterator[tuple[str, FileState]]:
    for step in history.steps():
        for path, *states, _ in history.load(step.digest).files:
            if holds_secrets(path):
                yield from ((path, state) for state in states if state and state.is_file)
