"""Knows GitHub's hosts, and the variables in which `gh` looks for a token."""

from collections.abc import Iterable, Sequence

from ..agents.agent import Service
from ..policy.rules import Rule, RuleTarget

SERVICE = Service(
    (
        "github.com",
        "api.github.com",
        "uploads.github.com",
        "codeload.github.com",
        "raw.githubusercontent.com",
    ),
    ("GH_TOKEN", "GITHUB_TOKEN"),
)
# For a host of GitHub Enterprise Server, `gh` reads these and no others.
SERVER_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")

# GitHub sends a client on to these hosts with a signed URL or a header of its own, so they need no
# token. Anyone can have a name under blob.core.windows.net, so GitHub's accounts are named in full.
_TOKENLESS = {
    ("GET", "HEAD"): (
        "github-cloud.githubusercontent.com",
        "objects.githubusercontent.com",
        "release-assets.githubusercontent.com",
        "*.actions.githubusercontent.com",
        *(f"productionresultssa{number}.blob.core.windows.net" for number in range(20)),
    ),
    ("GET", "HEAD", "PUT"): ("github-cloud.s3.amazonaws.com",),
    ("POST",): ("lfs.github.com",),
}


def tokenless_rules(origin: str) -> list[Rule]:
    """Returns the rules for Git LFS, release assets, and the logs and artifacts of Actions."""
    return [
        Rule("allow_http", tuple(RuleTarget(host, 443) for host in hosts), methods, origin=origin)
        for methods, hosts in _TOKENLESS.items()
    ]


def with_api_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    """Adds the API's host to each tenant of GHE.com, where it has a name of its own."""
    tenants = (host for host in hosts if host.endswith(".ghe.com") and host.count(".") == 2)
    return (*hosts, *(f"api.{tenant}" for tenant in tenants))


def enterprise_host(hosts: Iterable[str]) -> str | None:
    """Returns the first host that is not github.com's, as `GH_HOST` takes it."""
    public = (".github.com", ".githubusercontent.com")
    own = (host for host in hosts if not f".{host}".endswith(public) and "*" not in host)
    return next(own, None)


def is_server(host: str | None) -> bool:
    return bool(host and not host.endswith(".ghe.com"))
