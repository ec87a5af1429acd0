"""Prepares what a command needs to start. Each step costs only the runs that use it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..config.settings import Settings
from ..proxy.upstream_proxy import UpstreamProxyConfig
from ..record.redaction.redactor import Redactor
from ..sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import Credential


class Secrets(NamedTuple):
    credentials: "list[Credential]"
    redactor: Redactor


def preflight(
    settings: Settings, sandbox: Sandbox, say: Callable[[str], None], *, attended: bool
) -> Secrets:
    """Checks the upstream settings, unlocks credentials and imports agents' settings.

    Raises `CrenelError`.
    """
    known = UpstreamProxyConfig(settings.upstream_proxy).secrets
    if settings.upstream_ca:
        from ..proxy.tls import client_context

        client_context(settings.upstream_ca)
    credentials: list[Credential] = []
    if settings.grants:
        from ..credentials.runtime_secrets import unlock_all

        passed = {**sandbox.environment, "the command": " ".join(sandbox.command)}
        credentials = unlock_all(settings.grants, passed, attended=attended)
    if any("CLAUDE_CODE_OAUTH_TOKEN" in grant.variables for grant in settings.grants):
        from ..credentials.claude_onboarding import skip_onboarding

        skip_onboarding(sandbox.home)
    known += (credential.secret for credential in credentials)
    redactor = Redactor(known, [grant.placeholder for grant in settings.grants])
    for agent in dict.fromkeys(settings.bring):
        from ..credentials.agent_settings import SettingsImporter

        say(SettingsImporter(agent, sandbox.home, redactor).run())
    return Secrets(credentials, redactor)
