"""Adds the ssh grant's rules, files and notes to a run's settings."""

from dataclasses import replace

from ..credentials.ssh import grant as stored
from ..credentials.ssh.sandbox_files import sandbox_files
from ..policy.rules import Request
from ..util.errors import CrenelError
from .settings import Settings


def with_ssh_grant(settings: Settings) -> Settings:
    grant = stored.still_known(stored.load())
    if "SSH_AUTH_SOCK" in settings.env:
        raise CrenelError(
            "the grant ssh sets SSH_AUTH_SOCK to the sandbox's own agent. "
            "Leave out `-e SSH_AUTH_SOCK`, or its entry in `env`"
        )
    policy = settings.policy.with_rules(grant.rules)
    notes = [f"ssh is granted: your ssh-agent {grant.purpose}"]
    for host in grant.hosts:
        verdict = policy.decide(Request(host.hostname, host.port, "tcp"))
        if verdict.action == "deny" and verdict.rule:
            notes.append(f"{host.target} stays blocked despite the grant ssh: {verdict.rule.text}")
    return replace(
        settings,
        ssh=grant,
        git_ssh=grant.for_git,
        policy=policy,
        files={**sandbox_files(grant), **settings.files},
        notes=(*notes, *settings.notes),
    )
