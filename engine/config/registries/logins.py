"""Gives the sandbox's package tools a login, with a placeholder, for each granted registry."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...credentials.grant import BUILT_IN, Grant
from ...model import guest_paths
from ...policy.rules import RuleTarget
from ..settings import Settings

_NPM_VARIABLES = ("npm_config_",)
_PYTHON_VARIABLES = ("pip_index_url", "pip_extra_index_url", "uv_default_index", "uv_index")


def with_logins(settings: Settings, grants: Sequence[Grant]) -> Settings:
    """Adds an npmrc for npm and pnpm, and a netrc for pip and uv, where they have any entry."""
    npm = [_npm_line(*each) for each in _registries(settings, grants, _NPM_VARIABLES)]
    python = [_netrc_line(*each) for each in _registries(settings, grants, _PYTHON_VARIABLES)]
    files, env = dict(settings.files), dict(settings.env)
    for variable, file, lines in (
        ("NPM_CONFIG_GLOBALCONFIG", guest_paths.NPMRC, npm),
        ("NETRC", guest_paths.NETRC, python),
    ):
        if lines:
            files[file] = files.get(file, "") + "".join(lines)
            env.setdefault(variable, str(file))
    return replace(settings, files=files, env=env)


def _registries(
    settings: Settings, grants: Sequence[Grant], variables: tuple[str, ...]
) -> Iterator[tuple[Grant, RuleTarget]]:
    """Yields the granted hosts that are known to be registries.

    Others must stay out of the netrc, with which `requests` overrides a program's own header.
    """
    urls = " ".join(
        f"{url}/" for name, url in settings.env.items() if name.lower().startswith(variables)
    )
    for grant in grants:
        if grant.header.lower() != "authorization" or grant.signs or grant.name in BUILT_IN:
            continue
        for host, name in zip(grant.hosts, grant.host_names, strict=True):
            is_named = any(f"https://{each}/" in urls for each in (host, name))
            if "*" not in name and (is_named or grant.for_packages or grant.user):
                yield grant, host


def _npm_line(grant: Grant, host: RuleTarget) -> str:
    registry = f"//{str(host).removesuffix(':443')}/"
    if not grant.user:
        return f"{registry}:_authToken={grant.placeholder}\n"
    login = base64.b64encode(f"{grant.user}:{grant.placeholder}".encode()).decode()
    return f'{registry}:_auth="{login}"\n'


def _netrc_line(grant: Grant, host: RuleTarget) -> str:
    return f"machine {host.host} login {grant.user or '__token__'} password {grant.placeholder}\n"
