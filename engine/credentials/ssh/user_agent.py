"""Finds the user's own ssh-agent, and lists its keys."""

import os
import socket
from pathlib import Path

from ...model.trusted_exec import TrustedExecutables
from ...util.errors import CrenelError
from . import wire
from .grant import SshGrant

# Seconds. A password manager's agent may wait until the user has unlocked it.
TIMEOUT = 60
_START_ONE = 'Start one and add your key: eval "$(ssh-agent)" && ssh-add'


def agent_path(configured: str | None) -> str:
    """Returns the agent's socket: the one that `IdentityAgent` names, or else the shell's."""
    if not (path := configured or os.environ.get("SSH_AUTH_SOCK")):
        raise CrenelError(
            f"the grant ssh needs an ssh-agent, and $SSH_AUTH_SOCK is not set. {_START_ONE}"
        )
    return os.path.abspath(path)


def check_for_run(grant: SshGrant, writable: list[Path]) -> None:
    """Raises `CrenelError` unless the agent can serve a sandbox that writes these folders."""
    path = agent_path(grant.agent)
    if TrustedExecutables(writable).traverses_writable(Path(path)):
        raise CrenelError(
            f"the sandbox could replace your ssh-agent's socket, {path}. "
            "Start the agent elsewhere, or show that folder read-only"
        )
    held = keys_in(path)
    if grant.signing_key and grant.signing_key not in held:
        raise CrenelError(
            f"your ssh-agent lacks {wire.fingerprint(wire.key_blob(grant.signing_key))}, with "
            "which the grant ssh signs. Add it with ssh-add, or choose anew: crenel grant ssh"
        )


def keys_in(path: str) -> list[str]:
    """Returns the agent's public keys. Raises `CrenelError` if it is not there or has none."""
    try:
        with socket.socket(socket.AF_UNIX) as agent, agent.makefile("rb") as replies:
            agent.settimeout(TIMEOUT)
            agent.connect(path)
            agent.sendall(wire.string(bytes([wire.REQUEST_IDENTITIES])))
            reply = wire.WireReader(replies.read(wire.message_size(replies.read(4))))
        count = reply.uint32() if reply.byte() == wire.IDENTITIES_ANSWER else 0
        identities = [(reply.string(), reply.string()) for _ in range(count)]
        keys = [wire.key_text(blob) for blob, _comment in identities]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CrenelError(f"no ssh-agent answers at {path}: {cause}. {_START_ONE}") from None
    if not keys:
        raise CrenelError(
            f"your ssh-agent at {path} has no keys, or is locked. Add one with: ssh-add"
        )
    return keys
