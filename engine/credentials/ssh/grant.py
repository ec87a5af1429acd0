"""Defines and stores the ssh grant: its hosts with their public keys. It holds no secret.

All of it is read from the user's ssh set-up when they grant it. A run never reads that
configuration, which can start programs, and which a sandbox may have had in its workspace.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...model.git_ssh import GitSsh
from ...policy.hosts import bracketed, normalise
from ...policy.rules import Rule, RuleTarget
from ...util import paths
from ...util.errors import CrenelError
from ..store import ssh_file
from . import wire

FORMAT = 1
AUTHORITY, REVOKED = "@cert-authority", "@revoked"


@dataclass(frozen=True)
class SshHost:
    name: str
    """As the user gave it, so it may be an alias."""
    given_port: int | None
    hostname: str
    port: int
    user: str
    key_alias: str | None
    """Its `HostKeyAlias`."""
    keys: list[str]
    """Its public keys. This and the next three hold `TYPE BASE64`."""
    authorities: list[str]
    """The keys that may certify its key."""
    revoked: list[str]
    identities: list[str]
    """The user's keys that `IdentityFile` chooses for it."""
    identities_only: bool
    known_hosts_files: list[str]

    @property
    def given(self) -> str:
        return bracketed(self.name) + (f":{self.given_port}" if self.given_port else "")

    @property
    def target(self) -> RuleTarget:
        return RuleTarget(self.hostname, self.port)

    @property
    def known_as(self) -> str:
        """Returns the name under which ssh looks it up in `known_hosts`."""
        usual = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return self.key_alias or usual


@dataclass(frozen=True)
class SshGrant:
    hosts: list[SshHost]
    signing_key: str | None
    agent: str | None
    """The socket that `IdentityAgent` names. Without one, a run takes `$SSH_AUTH_SOCK`."""
    granted_at: str

    @property
    def rules(self) -> list[Rule]:
        targets = dict.fromkeys(host.target for host in self.hosts)
        return [Rule("allow_tcp", (target,), origin="grant ssh") for target in targets]

    @property
    def for_git(self) -> GitSsh:
        names = (name for host in self.hosts for name in (host.name, host.hostname))
        return GitSsh(tuple(dict.fromkeys(names)), self.signing_key)

    @property
    def purpose(self) -> str:
        """Completes "your ssh-agent ...", for messages."""
        names = ", ".join(host.given for host in self.hosts)
        uses = [f"logs in to {names}"] * bool(names) + ["signs commits"] * bool(self.signing_key)
        return " and ".join(uses)


def save(grant: SshGrant) -> None:
    document = {"format": FORMAT, **asdict(grant)}
    paths.write_private(ssh_file(), json.dumps(document, indent=2).encode() + b"\n")


def load() -> SshGrant:
    again = "crenel grant ssh --host HOST"
    try:
        document: dict[str, Any] = json.loads(ssh_file().read_bytes())
        if document["format"] <= FORMAT:
            hosts = [_checked(SshHost(**host)) for host in document["hosts"]]
            if signing_key := document["signing_key"]:
                wire.key_blob(signing_key)
            return SshGrant(hosts, signing_key, document["agent"], str(document["granted_at"]))
    except FileNotFoundError:
        raise CrenelError(f"ssh is not granted. Run: {again}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, CrenelError):
        raise CrenelError(f"{ssh_file()} is damaged. Run: {again}") from None
    raise CrenelError(f"a later release wrote {ssh_file()}. Upgrade, or run: {again}")


def find() -> SshGrant | None:
    """Returns the grant, or None if it is missing or damaged."""
    with suppress(CrenelError):
        return load()
    return None


def still_known(grant: SshGrant) -> SshGrant:
    """Returns the grant less the host keys that `known_hosts` has since lost or revoked."""
    return replace(grant, hosts=[*map(_still_known, grant.hosts)])


def _still_known(host: SshHost) -> SshHost:
    present: set[str] = set()
    revoked = set(host.revoked)
    for file in host.known_hosts_files:
        with suppress(OSError):
            for line in Path(file).read_text(errors="replace").splitlines():
                if (words := line.split())[:1] == [REVOKED]:
                    with suppress(ValueError):
                        revoked.add(wire.key_text(wire.key_blob(" ".join(words[2:]))))
                elif words and not words[0].startswith("#"):
                    present.update(words)
    keys, authorities = (
        [key for key in listed if key.split()[1] in present and key not in revoked]
        for listed in (host.keys, host.authorities)
    )
    if not keys and not authorities:
        raise CrenelError(
            f"the host key of {host.given} has left your known_hosts since it was granted. "
            "Once your own ssh accepts the new one, run: crenel grant ssh"
        )
    return replace(host, keys=keys, authorities=authorities, revoked=sorted(revoked))


def _checked(host: SshHost) -> SshHost:
    for key in (*host.keys, *host.authorities, *host.revoked, *host.identities):
        wire.key_blob(key)
    if normalise(host.hostname) != host.hostname or not 0 < host.port < 65536:
        raise ValueError
    return host
