"""Prepares what a command needs to start. Each step costs only the runs that use it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..agents.registry import AGENTS
from ..config.settings import Settings
from ..model.secret_name import SecretName
from ..model.trusted_exec import writable_folders
from ..proxy.upstream_proxy import UpstreamProxyConfig
from ..record.redaction.known_secrets import KnownSecrets
from ..record.redaction.redactor import Redactor
from ..sandbox.sandbox import Sandbox
from ..util.text import counted

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import Credential, HeldSecret


def preflight(
    settings: Settings,
    fetched: "dict[str, HeldSecret]",
    sandbox: Sandbox,
    say: Callable[[str], None],
    *,
    attended: bool,
) -> "tuple[list[Credential], Redactor]":
    """Checks the upstream settings, unlocks credentials and imports agents' settings.

    Returns the credentials, and a redactor of all the run's secrets. Raises `CrenelError`.
    """
    known = UpstreamProxyConfig(settings.upstream_proxy).secrets
    if settings.upstream_ca:
        from ..proxy.tls import client_context

        client_context(settings.upstream_ca)
    if settings.ssh:
        from ..credentials.ssh.user_agent import check_for_run

        check_for_run(settings.ssh, writable_folders(settings.project, settings.mounts))
    credentials: list[Credential] = []
    if settings.grants:
        from ..credentials.runtime_secrets import unlock_all

        passed = {**sandbox.environment, "the command": " ".join(sandbox.command)}
        writable = writable_folders(settings.project, settings.mounts)
        credentials = unlock_all(settings.grants, fetched, passed, writable, attended=attended)
    redactor = Redactor(known, [grant.placeholder for grant in settings.grants])
    for credential in credentials:
        for secret in credential.secrets:
            redactor.known.add(secret, SecretName(credential.grant.name, "a grant"))
    if settings.env:
        from ..record.redaction.secret_values import add_variables

        add_variables(settings.env, redactor.known)
    for name in dict.fromkeys(settings.bring):
        from ..agents.settings_importer import SettingsImporter

        writable = writable_folders(settings.project, settings.mounts)
        say(SettingsImporter(AGENTS[name], sandbox.home, redactor, writable).run())
    if settings.agent or settings.grants:
        from ..config.agent_setup import prepare_home

        prepare_home(settings, sandbox.home)
    return credentials, redactor


def secrets_note(known: KnownSecrets) -> list[str]:
    """Returns the banner's line about the known secrets, if there are any."""
    count = len(known.listed())
    return [f"{counted(count, 'known secret')}; list → crenel policy show"] * bool(count)
