"""Defines a grant: where a secret may go, and its placeholder in the sandbox. It has no secret."""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from ..agents.registry import AGENTS
from ..policy.hosts import wildcard_for
from ..policy.rules import Rule, RuleTarget, patterns_over
from ..util.errors import CrenelError
from . import github

MARK = "crenel_placeholder_"
"""Every placeholder holds this."""

# A shorter secret would match innocent bytes when it is masked in responses.
SHORTEST_SECRET = 8
# Common servers take no longer header.
LONGEST_SECRET = 8192

# Tools tell a token's kind by these beginnings, which are the same for everyone.
_PUBLIC_START = re.compile(r"gh[pousr]_|github_pat_|glpat-|sk-(?:ant-[a-z]{3,5}\d\d-|proj-)?|")
_FRAMING_HEADERS = re.compile(
    r"host|connection|upgrade|expect|te|trailer|(content|transfer|accept|proxy)-.*", re.IGNORECASE
)

# Most of AWS, and much of what its customers run.
_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")

BUILT_IN = {"github": [github.SERVICE]} | {
    name: kinds for agent in AGENTS.values() for name, kinds in agent.services.items()
}
"""The kinds of secret that a name alone can grant. The last that a secret fits counts."""


class SecretCommand(NamedTuple):
    """Names the program that prints a grant's secret."""

    words: tuple[str, ...]
    refresh: float | None = None
    """The seconds for which its answer is used, if not until a server refuses it."""


class AwsProfile(NamedTuple):
    """Names the profile whose keys sign a grant's requests."""

    name: str
    """Empty for botocore's default."""
    region: str
    anywhere: bool
    """Whether to sign for any host of AWS that the rules let through, besides the grant's own."""


@dataclass(frozen=True)
class Grant:
    name: str
    hosts: tuple[RuleTarget, ...]
    """Each with its port."""
    variables: tuple[str, ...]
    header: str
    placeholder: str
    granted_at: str
    account: str | None
    """The secret's entry in the keyring. None if the secret is in the grant's own file."""
    source: SecretCommand | AwsProfile | None = None
    """Where the secret comes from, if Crenel does not store it."""
    query: str = ""
    """The parameter of a URL's query that may carry the secret, besides the header."""
    user: str = ""
    """The user whose password the secret is, if the server wants one."""
    for_packages: bool = False
    """Whether the secret was a package tool's login."""

    @property
    def signs(self) -> bool:
        return isinstance(self.source, AwsProfile)

    @property
    def reach(self) -> object:
        """Returns all that says where the secret goes. It cannot change within a run."""
        return self.hosts, self.header, self.query, self.signs, self._signs_anywhere

    @property
    def rules(self) -> list[Rule]:
        origin = f"grant {self.name}"
        rules = [Rule("allow_http", (host,), origin=origin) for host in self.hosts]
        return rules + (github.tokenless_rules(origin) if self.is_for_github_com else [])

    @property
    def is_for_github_com(self) -> bool:
        return RuleTarget("github.com", 443) in self.hosts

    @property
    def _signs_anywhere(self) -> bool:
        return isinstance(self.source, AwsProfile) and self.source.anywhere

    @property
    def host_names(self) -> list[str]:
        return [str(host).removesuffix(":443") for host in self.hosts]

    @property
    def git_config(self) -> str:
        """Returns git's configuration that answers its hosts' challenges with the placeholder."""
        if self.header.lower() != "authorization" or self.signs:
            return ""
        # GitHub asks for this user with a token. GitLab and Gitea take any.
        user = self.user or "x-access-token"
        helper = f"!f() {{ echo username={user}; echo password={self.placeholder}; }}; f"
        return "".join(
            f'[credential "https://{host}"]\n\thelper = "{helper}"\n' for host in self.hosts
        )

    def ports_at(self, host: str) -> set[int | str | None]:
        """Returns the ports granted at `host`; none unless it is one of the grant's."""
        patterns = patterns_over(host)
        ports = {target.port for target in self.hosts if target.host in patterns}
        return ports | {443} if self._signs_anywhere and host.endswith(_AWS_DOMAINS) else ports


def placeholder_for(name: str, secret: str) -> str:
    """Returns the same placeholder in every run: agents remember the key the user accepted."""
    start = _PUBLIC_START.match(secret)
    unique = hashlib.sha256(name.encode()).hexdigest()[:20]
    return f"{start[0] if start else ''}{MARK}{name.replace('-', '_')}_{unique}"


# None of the messages below quotes its input, which may be a secret in the wrong place.


def checked_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", text.lower()):
        raise CrenelError("a grant's name is a letter and up to 23 letters, digits, - or _")
    return text.lower()


def checked_host(text: str) -> RuleTarget:
    target = RuleTarget.parse(text)
    wild = target.host.startswith("*")
    if target.port == "*" or (wild and wildcard_for(f"any{target.host[1:]}") is None):
        raise CrenelError(
            "a grant cannot be for every host, every port or a public suffix. Give HOST[:PORT]"
        )
    return RuleTarget(target.host, target.port or 443)


def checked_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", text, re.ASCII):
        raise CrenelError("--env takes the name of a variable alone, such as ACME_TOKEN")
    return text


def checked_header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", text, re.ASCII):
        raise CrenelError("--header takes the name of a header alone, such as X-Api-Key")
    if _FRAMING_HEADERS.fullmatch(text):
        raise CrenelError("that header steers the request itself, and cannot carry a secret")
    return text


def checked_parameter(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{0,100}", text, re.ASCII):
        raise CrenelError("--query takes the name of a parameter alone, such as api_key")
    return text


def checked_user(text: str) -> str:
    if not re.fullmatch(r"[\w.@+=/-]{0,200}", text, re.ASCII):
        raise CrenelError("a user's name has only letters, digits and any of . @ + = / _ -")
    return text


def checked_region(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]{1,40}", text):
        raise CrenelError("a region is written like eu-west-1")
    return text


def checked_secret(text: str) -> str:
    if not SHORTEST_SECRET <= len(text) <= LONGEST_SECRET:
        raise CrenelError(f"a secret has {SHORTEST_SECRET} to {LONGEST_SECRET} characters")
    if not re.fullmatch("[!-~]+", text):
        raise CrenelError("a secret is one word of printable ASCII. Leave out any `Bearer`")
    if MARK in text:
        raise CrenelError("that is a placeholder from a sandbox. Give the real secret")
    return text


def command_to_grant(name: str) -> str:
    return f"crenel grant {name}" + (
        "" if name in (*BUILT_IN, "aws") else " --host HOST --env VARIABLE"
    )
