"""Holds a run's secrets in the supervisor's memory, following `crenel grant` and `revoke`."""

import asyncio
import os
from collections.abc import Mapping, Sequence

from ..util.errors import CrenelError
from . import store
from .grant import Grant


class Credential:
    def __init__(self, grant: Grant, *, attended: bool) -> None:
        self.grant = grant
        self._attended = attended
        self._file = str(store.file_of(grant.name))
        self._lock = asyncio.Lock()
        self._version, self.secret = self._open()

    @property
    def stale(self) -> bool:
        """Says whether it was revoked or replaced since it was read. Costs one `stat`."""
        return self._stored_version() != self._version

    async def renew(self) -> None:
        """Reads a stale secret again. Raises `CrenelError` if the grant is gone or different."""
        async with self._lock:
            if self.stale:
                self._version, self.secret = await asyncio.to_thread(self._open)

    def _open(self) -> tuple[object, str]:
        version, ours = self._stored_version(), self.grant
        now, secret = store.unlock(ours.name, attended=self._attended)
        if (now.hosts, now.header) != (ours.hosts, ours.header):
            raise CrenelError(f"the hosts or header of {ours.name} have changed. Start a new run")
        return version, secret

    def _stored_version(self) -> object:
        try:
            status = os.stat(self._file)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


def unlock_all(
    grants: Sequence[Grant], passed: Mapping[str, str], *, attended: bool
) -> list[Credential]:
    """Unlocks the grants. Refuses if a named text `passed` to the sandbox holds a secret."""
    credentials = [Credential(grant, attended=attended) for grant in grants]
    for credential in credentials:
        for name, value in passed.items():
            if credential.secret in value:
                grant = credential.grant
                raise CrenelError(
                    f"{name} would carry the secret of the grant {grant.name} into the "
                    f"sandbox. Leave it out: there, ${grant.variables[0]} stands for the secret"
                )
    return credentials
