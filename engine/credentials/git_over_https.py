"""Has the sandbox's git reach a token's hosts over HTTPS, where a remote names them for SSH."""

from collections.abc import Container, Iterable, Iterator

from ..policy.hosts import bracketed
from ..policy.policy import Policy
from ..policy.rules import Request
from .grant import Grant


def url_rewrites(grants: Iterable[Grant], policy: Policy, over_ssh: Container[str]) -> str:
    """Returns git's configuration for that. A host that SSH may reach keeps its addresses."""
    return "".join(
        f'[url "https://{address}/"]\n\tinsteadOf = "{start}"\n'
        for grant in grants
        if grant.git_config
        for target, address in zip(grant.hosts, grant.host_names, strict=True)
        if "*" not in target.host and target.host not in over_ssh
        if policy.decide(Request(target.host, 22, "tcp")).action != "allow"
        for start in _ssh_addresses(bracketed(target.host))
    )


def _ssh_addresses(host: str) -> Iterator[str]:
    yield f"git@{host}:"
    for scheme in ("ssh", "git+ssh"):
        yield from (f"{scheme}://git@{host}{port}/" for port in ("", ":22"))
