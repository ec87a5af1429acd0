"""Adds grants' rules, placeholders and notes to a run's settings. No secret is read here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..credentials import github, store
from ..credentials.git_over_https import url_rewrites
from ..credentials.grant import MARK, SHORTEST_SECRET, AwsProfile, Grant
from ..policy.policy import Policy
from ..policy.rules import Request
from ..util.errors import CrenelError
from ..util.text import counted
from .registries.logins import with_logins
from .settings import Settings


def with_grants(settings: Settings, names: Sequence[str]) -> Settings:
    if any(map(store.is_ssh, names)):
        from .apply_ssh_grant import with_ssh_grant

        settings, names = with_ssh_grant(settings), [name for name in names if name != "ssh"]
    grants = tuple(map(store.load, dict.fromkeys(names)))
    for grant in grants:
        _check_command(grant, settings.command)
    policy = settings.policy.with_rules(rule for grant in grants for rule in grant.rules)
    notes = [note for grant in grants for note in _notes(grant, policy)]
    settings = with_logins(settings, grants)
    env = {**_defaults(grants), **settings.env, **_placeholders(grants, settings)}
    settings = replace(settings, git_urls=url_rewrites(grants, policy, settings.git_ssh.hosts))
    return replace(settings, grants=grants, policy=policy, env=env, notes=(*notes, *settings.notes))


def _defaults(grants: Sequence[Grant]) -> dict[str, str]:
    """Returns the variables that lead a service's tools to a grant, unless the user sets them."""
    env: dict[str, str] = {}
    for grant in grants:
        if isinstance(grant.source, AwsProfile):
            env |= dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), grant.source.region)
        is_for_gh = {*grant.variables} & {*github.SERVICE.variables, *github.SERVER_VARIABLES}
        if is_for_gh and (host := github.enterprise_host(grant.host_names)):
            if github.is_server(host):
                env |= dict.fromkeys(github.SERVER_VARIABLES, grant.placeholder)
            # With this set, `gh` would no longer take a remote on github.com.
            if not any(each.is_for_github_com for each in grants):
                env["GH_HOST"] = host
    return env


def _check_command(grant: Grant, command: Sequence[str]) -> None:
    """Refuses a command that holds a secret, as a shell puts it there within double quotes."""
    for variable in grant.variables:
        value = os.environ.get(variable, "").strip()
        is_secret = len(value) >= SHORTEST_SECRET and MARK not in value
        if is_secret and any(value in word for word in command):
            raise CrenelError(
                f"the command would carry your own ${variable} into the sandbox. Let the sandbox "
                f"fill in its placeholder, with single quotes: sh -c '... ${variable} ...'"
            )


def _placeholders(grants: Sequence[Grant], settings: Settings) -> dict[str, str]:
    owners: dict[str, Grant] = {}
    for grant in grants:
        for variable in grant.variables:
            if variable in settings.env:
                raise CrenelError(
                    f"the grant {grant.name} sets {variable} to a placeholder, which keeps the "
                    f"secret out of the sandbox. Leave out `-e {variable}`, or its entry in `env`"
                )
            if (other := owners.setdefault(variable, grant)) is not grant:
                raise CrenelError(
                    f"the grants {other.name} and {grant.name} both set {variable}. Use one of them"
                )
    return {variable: grant.placeholder for variable, grant in owners.items()}


def _notes(grant: Grant, policy: Policy) -> Iterator[str]:
    first, *others = grant.host_names
    where = first + (f" and {counted(len(others), 'more host')}" if others else "")
    yield f"{grant.name} is granted for {where}; ${grant.variables[0]} holds a placeholder"
    for host in grant.hosts:
        rules = policy.covering(Request(host.host.replace("*", "any"), int(host.port or 0), "tcp"))
        for rule in rules:
            if rule.action == "deny" and not rule.reads_requests:
                yield f"{host} stays blocked despite the grant {grant.name}: {rule.text}"
            elif rule.action == "allow_tcp":
                yield f"HTTPS to {host} is opened for the grant {grant.name}, despite {rule.text}"
