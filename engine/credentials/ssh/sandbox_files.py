"""Writes the ssh configuration that a sandbox gets with the grant. It holds only public keys."""

from pathlib import Path

from ...model.guest_paths import SSH_FILES
from .grant import AUTHORITY, REVOKED, SshGrant, SshHost

_CONFIG = Path("/etc/ssh/ssh_config")
_KNOWN_HOSTS = SSH_FILES / "known_hosts"


def sandbox_files(grant: SshGrant) -> dict[Path, str]:
    """Returns the text of each file, by its place in the sandbox."""
    keys = dict.fromkeys(key for host in grant.hosts for key in host.identities)
    places = {key: SSH_FILES / f"key-{number}.pub" for number, key in enumerate(keys)}
    config = [f"GlobalKnownHostsFile {_KNOWN_HOSTS} /etc/ssh/ssh_known_hosts"]
    config += (line for host in grant.hosts for line in _section(host, places))
    known = [line for host in grant.hosts for line in _known_hosts(host)]
    files = {_CONFIG: config, _KNOWN_HOSTS: known}
    files |= {place: [key] for key, place in places.items()}
    return {place: "".join(f"{line}\n" for line in lines) for place, lines in files.items()}


def _section(host: SshHost, places: dict[str, Path]) -> list[str]:
    options = [f"HostName {host.hostname}", f'User "{host.user}"']
    if not host.given_port:
        options.append(f"Port {host.port}")
    if host.key_alias:
        options.append(f"HostKeyAlias {host.key_alias}")
    options += (f"IdentityFile {places[key]}" for key in host.identities)
    if host.identities and host.identities_only:
        options.append("IdentitiesOnly yes")
    return [f"Host {host.name}", *(f"  {option}" for option in options)]


def _known_hosts(host: SshHost) -> list[str]:
    marked = {"": host.keys, f"{AUTHORITY} ": host.authorities, f"{REVOKED} ": host.revoked}
    return [f"{mark}{host.known_as} {key}" for mark, keys in marked.items() for key in keys]
