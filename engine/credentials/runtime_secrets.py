"""Holds a run's secrets in the supervisor's memory, and gets each again when it changes."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..model.trusted_exec import TrustedExecutables
from ..util.errors import CrenelError, error_context
from . import aws_profile, secret_command, store
from .grant import AwsProfile, Grant, SecretCommand, checked_secret

# Seconds before a failure, or a server's 401, runs the command again. A sandbox can cause either at
# will, and each run may ask the user to confirm.
PAUSE = 10
# AWS keys are renewed this many seconds before they expire. Temporary ones that do not say when
# are read again as often.
AWS_MARGIN = 300


class HeldSecret(NamedTuple):
    value: str
    version: object
    """The version that the grant's file had before it was read."""
    due: float = math.inf
    """When to get it again, in seconds since the epoch."""
    from_command: bool = False
    key_id: str = ""
    session_token: str = ""
    """With `key_id`, the other parts of AWS keys."""

    def __repr__(self) -> str:
        return "HeldSecret(...)"


class Credential:
    """Holds one grant's secret, and notices when it expires or the stored grant changes."""

    def __init__(
        self, grant: Grant, held: HeldSecret, writable: Sequence[Path], *, attended: bool
    ) -> None:
        self.grant, self.held = grant, held
        self.on_renewed: Callable[[], None] = lambda: None
        self._writable, self._attended = writable, attended
        self._file = str(store.file_of(grant.name))
        self._renewal: asyncio.Task[str | None] | None = None
        self._stop = threading.Event()
        self._failure, self._failed_at, self._rejected_at = "", -math.inf, -math.inf

    @classmethod
    def unlock(cls, grant: Grant, writable: Sequence[Path] = (), *, attended: bool) -> "Credential":
        """Reads the grant's secret, which may wait for the keyring. Raises `CrenelError`."""
        return cls(grant, _read(grant, writable, attended), writable, attended=attended)

    @property
    def secret(self) -> str:
        return self.held.value

    @property
    def secrets(self) -> list[str]:
        """Returns every value that must be masked and redacted."""
        return [*filter(None, (self.held.value, self.held.session_token))]

    @property
    def stale(self) -> bool:
        """Says whether it has expired, or was revoked or replaced. Costs one `stat`."""
        return time.time() >= self.held.due or _version_of(self._file) != self.held.version

    def reject(self, secret: str) -> bool:
        """Notes that a server refused `secret`. Returns whether another may now be had."""
        if self.held.from_command and secret == self.secret and _is_over(self._rejected_at):
            self._rejected_at, self.held = time.monotonic(), self.held._replace(due=0)
        return secret != self.secret or self.stale

    async def renew(self) -> None:
        """Gets a stale secret again, once for all who wait. Raises `CrenelError`."""
        if not self._renewal:
            if not self.stale:
                return
            if _version_of(self._file) == self.held.version and not _is_over(self._failed_at):
                raise CrenelError(self._failure)
            self._renewal = asyncio.create_task(self._renewed())
        if failure := await asyncio.shield(self._renewal):
            raise CrenelError(failure)

    async def close(self) -> None:
        """Ends a command that is still running."""
        self._stop.set()
        if self._renewal and self.grant.source:
            await self._renewal

    async def _renewed(self) -> str | None:
        """Replaces the secret, or returns why it cannot."""
        try:
            self.held = await asyncio.to_thread(
                _read, self.grant, self._writable, self._attended, self._stop
            )
            self.on_renewed()
        except (CrenelError, OSError) as error:
            self._failure, self._failed_at = str(error), time.monotonic()
            return self._failure
        finally:
            self._renewal = None
        return None


def _is_over(since: float) -> bool:
    return time.monotonic() - since >= PAUSE


def _read(
    grant: Grant, writable: Sequence[Path], attended: bool, stop: threading.Event | None = None
) -> HeldSecret:
    version = _version_of(str(store.file_of(grant.name)))
    now, secret = store.load(grant.name), ""
    if not now.source:
        now, secret = store.unlock(grant.name, attended=attended)
    if now.reach != grant.reach:
        raise CrenelError(f"the hosts or header of {grant.name} have changed. Start a new run")
    if not now.source:
        return HeldSecret(secret, version)
    with error_context(f"the grant {grant.name} cannot be opened"):
        return fetch(now.source, writable, stop)._replace(version=version)


def fetch(
    source: SecretCommand | AwsProfile,
    writable: Sequence[Path],
    stop: threading.Event | None = None,
) -> HeldSecret:
    """Gets a secret that Crenel does not store. `stop` is as for `secret_command.output_of`."""
    if isinstance(source, AwsProfile):
        keys = aws_profile.keys_of(source.name, writable, stop)
        due = time.time() + AWS_MARGIN if keys.session_token else math.inf
        if keys.expires:
            due = max(keys.expires - AWS_MARGIN, (time.time() + keys.expires) / 2)
        return HeldSecret(keys.secret, None, due, False, keys.key_id, keys.session_token)
    trusted = TrustedExecutables(writable)
    output = secret_command.output_of(secret_command.located(source.words, trusted), trusted, stop)
    with error_context(f"{Path(source.words[0]).name} printed something else than a secret"):
        secret = checked_secret(output)
    return HeldSecret(secret, None, time.time() + (source.refresh or math.inf), from_command=True)


def _version_of(file: str) -> object:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_ino, status.st_mtime_ns
    return None


def fetch_all(grants: Sequence[Grant], writable: Sequence[Path]) -> dict[str, HeldSecret]:
    """Gets the secrets that come from programs, by their grants' names.

    Call it before a run starts and while the terminal is still the user's: a program may prompt.
    """
    return {grant.name: _read(grant, writable, False) for grant in grants if grant.source}


def unlock_all(
    grants: Sequence[Grant],
    fetched: Mapping[str, HeldSecret],
    passed: Mapping[str, str],
    writable: Sequence[Path],
    *,
    attended: bool,
) -> list[Credential]:
    """Unlocks the grants. Refuses if a named text `passed` to the sandbox holds a secret."""
    credentials = [
        Credential(grant, fetched[grant.name], writable, attended=attended)
        if grant.name in fetched
        else Credential.unlock(grant, writable, attended=attended)
        for grant in grants
    ]
    for credential in credentials:
        for name, value in passed.items():
            if any(secret in value for secret in credential.secrets):
                grant = credential.grant
                raise CrenelError(
                    f"{name} would carry the secret of the grant {grant.name} into the "
                    f"sandbox. Leave it out: there, ${grant.variables[0]} stands for the secret"
                )
    return credentials
