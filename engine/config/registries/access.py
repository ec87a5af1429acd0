"""Collects what a toolchain needs in the sandbox. No user name or password gets in here."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from ...policy.hosts import bracketed, is_address, is_localhost, split_destination
from ...policy.rules import RuleTarget
from ...util.errors import CrenelError


@dataclass
class RegistryAccess:
    rules: list[str] = field(default_factory=list[str])
    env: dict[str, str] = field(default_factory=dict[str, str])
    files: dict[str, str] = field(default_factory=dict[str, str])
    notes: list[str] = field(default_factory=list[str])

    def admit(self, url: str, *, mirror: bool = True, posts_to: str = "") -> str | None:
        """Allows downloads from a registry. Returns its URL for the sandbox, if it has one.

        A mirror may be on the user's own network. Nothing can be published to a registry.
        """
        try:
            scheme, target, path = self._read(url)
        except (CrenelError, ValueError):
            self._note("a registry that is no HTTP URL, such as a local folder, is left out")
            return None
        if _is_loopback(target.host):
            self._note(f"the registry at {target} is on this machine. Name it with --add-host")
            return None
        self._rule(f'net allow_http "{target}" GET,HEAD')
        if posts_to:
            self._rule(f'net allow_http "{target}" POST "{path.rstrip("/")}{posts_to}"')
        if mirror:
            self._rule(f'net allow_private "{target}"')
        return f"{scheme}://{target}{path}"

    def _read(self, url: str) -> tuple[str, RuleTarget, str]:
        parts = urlsplit(url)
        # A password with a bare `/`, `?` or `#` spills into the later parts.
        if parts.scheme not in ("http", "https") or url.count("@") > parts.netloc.count("@"):
            raise ValueError
        if set(parts.path) & set('"*\\ '):
            raise ValueError
        login, _, authority = parts.netloc.rpartition("@")
        host, port = split_destination(authority)
        if login:
            self._note(f"your login for {bracketed(host)} stays outside the sandbox")
        return parts.scheme, RuleTarget(host, port), parts.path

    def _rule(self, line: str) -> None:
        if line not in self.rules:
            self.rules.append(line)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _is_loopback(host: str) -> bool:
    return ip_address(host).is_loopback if is_address(host) else is_localhost(host)
