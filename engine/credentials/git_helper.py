"""Generates git's configuration that answers a granted host's challenge with the placeholder."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .grant import Grant

# GitHub asks for this user with a token. GitLab and Gitea take any.
_USER = "x-access-token"


def git_helpers(grants: "Iterable[Grant]") -> str:
    return "".join(
        f'[credential "https://{host}"]\n'
        f'\thelper = "!f() {{ echo username={_USER}; echo password={grant.placeholder}; }}; f"\n'
        for grant in grants
        if grant.header.lower() == "authorization"
        for host in grant.hosts
    )
