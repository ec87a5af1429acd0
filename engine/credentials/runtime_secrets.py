"""Holds a run's secrets in the supervisor's memory, following `crenel grant` and `revoke`."""

import asyncio
import os
from collections.abc import Mapping, Sequence

from ..util.errors import CrenelError
from . import store
from .grant import Grant


class Credential:
    """Holds one grant's secret, and notices when the stored grant changes."""

    def __init__(self, grant: Grant, secret: str, version: object, *, attended: bool) -> None:
        self.grant, self.secret = grant, secret
        self._version, self._attended = version, attended
        self._file = str(store.file_of(grant.name))
        self._lock = asyncio.Lock()

    @classmethod
    def unlock(cls, grant: Grant, *, attended: bool) -> "Credential":
        """Reads the grant's secret, which may wait for the keyring. Raises `CrenelError`."""
        return cls(grant, *_read_secret(grant, attended), attended=attended)

    @property
    def stale(self) -> bool:
        """Says whether it was revoked or replaced since it was read. Costs one `stat`."""
        return _version_of(self._file) != self._version

    async def renew(self) -> None:
        """Reads a stale secret again. Raises `CrenelError` if the grant is gone or different."""
        async with self._lock:
            if self.stale:
                read = await asyncio.to_thread(_read_secret, self.grant, self._attended)
                self.secret, self._version = read


def _read_secret(grant: Grant, attended: bool) -> tuple[str, object]:
    """Returns the secret, and the version that the grant's file had before it was read."""
    version = _version_of(str(store.file_of(grant.name)))
    now, secret = store.unlock(grant.name, attended=attended)
    if (now.hosts, now.header) != (grant.hosts, grant.header):
        raise CrenelError(f"the hosts or header of {grant.name} have changed. Start a new run")
    return secret, version


def _version_of(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def unlock_all(
    grants: Sequence[Grant], passed: Mapping[str, str], *, attended: bool
) -> list[Credential]:
    """Unlocks the grants. Refuses if a named text `passed` to the sandbox holds a secret."""
    credentials = [Credential.unlock(grant, attended=attended) for grant in grants]
    for credential in credentials:
        for name, value in passed.items():
            if credential.secret in value:
                grant = credential.grant
                raise CrenelError(
                    f"{name} would carry the secret of the grant {grant.name} into the "
                    f"sandbox. Leave it out: there, ${grant.variables[0]} stands for the secret"
                )
    return credentials
