"""Makes an ssh grant from the user's set-up, as their own ssh, ssh-keygen and git read it."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...model.project import Project
from ...model.trusted_exec import TrustedExecutables, writable_folders
from ...policy.hosts import normalise, split_destination
from ...util.clock import timestamp
from ...util.errors import CrenelError
from ...util.text import escape_controls
from . import user_agent, wire
from .grant import AUTHORITY, REVOKED, SshGrant, SshHost

# The first release that tells an agent which host it is logging in to.
BINDS_SESSIONS = (8, 9)
# Bytes, more than a public key or a certificate has.
_KEY_FILE_LIMIT = 1 << 16

type _Options = dict[str, list[str]]


class UserSshConfig:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        here = Path.cwd()
        may_be_workspace = not Path.home().resolve().is_relative_to(here)
        writable = writable_folders(Project.at(here)) if may_be_workspace else []
        self._tools = TrustedExecutables(writable)

    def grant(self, given: Sequence[str], *, sign: bool) -> SshGrant:
        """Returns the grant for hosts given as HOST[:PORT]. Raises `CrenelError`."""
        wanted = {each: self._options(*each) for each in map(_parsed, given)}
        if len(agents := {_agent(options) for options in wanted.values()}) > 1:
            raise CrenelError("your ssh configuration gives these hosts different agents")
        agent = agents.pop() if agents else None
        held = user_agent.keys_in(user_agent.agent_path(agent))
        hosts = [self._host(*each, options, held) for each, options in wanted.items()]
        if hosts:
            self._check_version()
        return SshGrant(hosts, self._signing_key(held) if sign else None, agent, timestamp())

    def _options(self, name: str, port: int | None) -> _Options:
        if not (self._tools.find("ssh") and self._tools.find("ssh-keygen")):
            raise CrenelError("the grant ssh needs OpenSSH's ssh and ssh-keygen on your PATH")
        listing, errors = self._tools.output_of("ssh", "-GT", *_port_option(port), "--", name)
        options: _Options = defaultdict(list)
        for line in listing.splitlines():
            option, _, value = line.partition(" ")
            options[option].append(value)
        if not all(options[option] for option in ("hostname", "port", "user")):
            raise CrenelError(f"`ssh -G {name}` failed: {escape_controls(errors.strip())}")
        return options

    def _host(self, name: str, port: int | None, options: _Options, held: list[str]) -> SshHost:
        listed = " ".join(options["userknownhostsfile"] + options["globalknownhostsfile"])
        files = [*filter(os.path.isfile, map(os.path.expanduser, listed.split()))]
        chosen = [key for file in options["identityfile"] if (key := _public_key_of(file))]
        only = options["identitiesonly"] == ["yes"]
        host = SshHost(
            name=name,
            given_port=port,
            hostname=normalise(options["hostname"][0]),
            port=int(options["port"][0]),
            user=options["user"][0],
            key_alias=next(iter(options["hostkeyalias"]), None),
            keys=[],
            authorities=[],
            revoked=[],
            identities=[key for key in chosen if key in held],
            identities_only=only,
            known_hosts_files=files,
        )
        if only and chosen and not host.identities:
            raise CrenelError(
                f"your ssh-agent lacks the key that your ssh configuration names for {name}. "
                f"Add it with: ssh-add {options['identityfile'][0].removesuffix('.pub')}"
            )
        if options["proxyjump"] or options["proxycommand"]:
            self._say(f"a sandbox connects to {name} without your ProxyJump or ProxyCommand")
        return self._with_host_keys(host)

    def _with_host_keys(self, host: SshHost) -> SshHost:
        # Like ssh, this takes the key of the usual port for one that has none of its own.
        for name in (host.known_as, host.key_alias or host.hostname):
            found = self._known_hosts(name, host.known_hosts_files)
            keys, authorities = (
                [key for key in found[marker] if key not in found[REVOKED]]
                for marker in ("", AUTHORITY)
            )
            if keys or authorities:
                return replace(host, keys=keys, authorities=authorities, revoked=found[REVOKED])
        command = shlex.join(["ssh", *_port_option(host.given_port), host.name])
        raise CrenelError(
            f"your known_hosts has no key for {host.known_as}. Connect once, check the "
            f"fingerprint that ssh shows, and grant it again: {command}"
        )

    def _known_hosts(self, name: str, files: list[str]) -> dict[str, list[str]]:
        """Returns a host's keys by their marker. ssh-keygen matches hashes and wildcards."""
        found: dict[str, list[str]] = defaultdict(list)
        for file in files:
            listing, _ = self._tools.output_of("ssh-keygen", "-F", name, "-f", file)
            for entry in re.finditer(r"(?m)^[ \t]*(?:(@\S+)[ \t]+)?[^#@\s]\S*[ \t]+(.*)", listing):
                if key := _public_key(entry[2]):
                    found[entry[1] or ""].append(key)
        return found

    def _signing_key(self, held: list[str]) -> str:
        """Returns the key with which the user's git signs, or else the agent's first."""
        kind, named = (
            self._tools.output_of("git", "config", "--get", key)[0].strip()
            for key in ("gpg.format", "user.signingkey")
        )
        if kind != "ssh" or not named:
            return held[0]
        key = _public_key(named.removeprefix("key::")) or _public_key_of(named)
        if not key or key not in held:
            raise CrenelError(
                "your ssh-agent lacks the key that git's user.signingKey names. Add it with ssh-add"
            )
        return key

    def _check_version(self) -> None:
        version = re.search(r"OpenSSH_(\d+)\.(\d+)", self._tools.output_of("ssh", "-V")[1])
        if version and (int(version[1]), int(version[2])) < BINDS_SESSIONS:
            self._say(
                f"your {version[0]} cannot tell an agent which host it logs in to, so it gets no "
                "signature. The sandbox needs OpenSSH 8.9 or later: upgrade, or use an image"
            )


def _parsed(text: str) -> tuple[str, int | None]:
    if re.search(r"[*@/]|^-", text):
        raise CrenelError("the grant ssh takes each host by its name alone: --host HOST[:PORT]")
    return split_destination(text)


def _port_option(port: int | None) -> list[str]:
    return ["-p", str(port)] if port else []


def _agent(options: _Options) -> str | None:
    named = next(iter(options["identityagent"]), "none")
    if named in ("none", "SSH_AUTH_SOCK", "$SSH_AUTH_SOCK"):
        return None
    return os.path.expanduser(os.path.expandvars(named))


def _public_key(line: str) -> str | None:
    with suppress(ValueError):
        return wire.key_text(wire.key_blob(line))
    return None


def _public_key_of(file: str) -> str | None:
    """Returns the key in a `.pub` file, given its name or that of its private key."""
    public = os.path.expanduser(file.removesuffix(".pub") + ".pub")
    with suppress(OSError), open(public, errors="replace") as text:
        return _public_key(text.readline(_KEY_FILE_LIMIT))
    return None
