"""Finds the secrets that a commit which Crenel makes must not hold."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from ....model.project import Project
from ....record.redaction.known_secrets import KnownSecrets
from ....record.redaction.secret_values import add_variables
from ...checkpoints.history import History
from ...checkpoints.store import Store
from ...secrets.preview import add_workspace_secrets
from ...secrets.sightings import Sightings

# Bytes. A file is searched in parts, which overlap by more than any secret's length.
_PART, _OVERLAP = 16 << 20, 1 << 16


class SecretSearch:
    """Knows the secrets that some runs saw, and those of the workspace and the environment now."""

    def __init__(self, workspace: Path, histories: Iterable[History], store: Store) -> None:
        self._workspace, self._histories, self._store = workspace, histories, store

    def in_file(self, file: BinaryIO) -> set[bytes]:
        """Returns each secret in a file, as it is written there."""
        found, data = set[bytes](), b""
        while part := file.read(_PART):
            data = data[-_OVERLAP:] + part
            found.update(data[start:end] for start, end, *_ in self._known.find(data))
        return found

    @cached_property
    def _known(self) -> KnownSecrets:
        known = KnownSecrets()
        for history in self._histories:
            for secret in Sightings(history).secrets(self._store):
                known.add(secret)
        add_variables(os.environ, known)
        add_workspace_secrets(Project.at(self._workspace), known, lambda _event: None)
        return known
