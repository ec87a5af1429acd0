"""Defines a grant: where a secret may go, and its placeholder in the sandbox. It has no secret."""

import hashlib
import re
from dataclasses import dataclass

from ..agents.agent import Service
from ..agents.registry import AGENTS
from ..policy.hosts import wildcard_for
from ..policy.rules import Rule, RuleTarget, patterns_over
from ..util.errors import CrenelError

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

_GITHUB_HOSTS = (
    "github.com",
    "api.github.com",
    "uploads.github.com",
    "codeload.github.com",
    "raw.githubusercontent.com",
)

BUILT_IN = {"github": [Service(_GITHUB_HOSTS, ("GH_TOKEN", "GITHUB_TOKEN"))]} | {
    name: kinds for agent in AGENTS.values() for name, kinds in agent.services.items()
}
"""The kinds of secret that a name alone can grant. The last that a secret fits counts."""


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

    @property
    def rules(self) -> list[Rule]:
        return [Rule("allow_http", (host,), origin=f"grant {self.name}") for host in self.hosts]

    @property
    def host_names(self) -> list[str]:
        return [str(host).removesuffix(":443") for host in self.hosts]

    @property
    def git_config(self) -> str:
        """Returns git's configuration that answers its hosts' challenges with the placeholder."""
        if self.header.lower() != "authorization":
            return ""
        # GitHub asks for this user with a token. GitLab and Gitea take any.
        helper = f"!f() {{ echo username=x-access-token; echo password={self.placeholder}; }}; f"
        return "".join(
            f'[credential "https://{host}"]\n\thelper = "{helper}"\n' for host in self.hosts
        )

    def ports_at(self, host: str) -> set[int | str | None]:
        """Returns the ports granted at `host`; none unless it is one of the grant's."""
        patterns = patterns_over(host)
        return {target.port for target in self.hosts if target.host in patterns}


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


def checked_secret(text: str) -> str:
    if not SHORTEST_SECRET <= len(text) <= LONGEST_SECRET:
        raise CrenelError(f"a secret has {SHORTEST_SECRET} to {LONGEST_SECRET} characters")
    if not re.fullmatch("[!-~]+", text):
        raise CrenelError("a secret is one word of printable ASCII. Leave out any `Bearer`")
    if MARK in text:
        raise CrenelError("that is a placeholder from a sandbox. Give the real secret")
    return text


def command_to_grant(name: str) -> str:
    return f"crenel grant {name}" + ("" if name in BUILT_IN else " --host HOST --env VARIABLE")
