"""Prepares what a command needs to start. Each step costs only the runs that use it."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..agents.registry import AGENTS
from ..config.settings import Settings
from ..model.secret_name import FROM_GRANT, SecretName
from ..model.zones import MAIN
from ..proxy.upstream_proxy import UpstreamProxyConfig
from ..record.chain.signing_key import KEY_VARIABLE
from ..record.redaction.known_secrets import KnownSecrets
from ..record.redaction.redactor import Redactor
from ..sandbox.sandbox import Sandbox
from ..util.errors import CrenelError
from ..util.text import counted

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import Credential, HeldSecret


def preflight(
    sandboxes: Sequence[tuple[Settings, Sandbox]],
    fetched: "dict[str, HeldSecret]",
    say: Callable[[str], None],
    *,
    attended: bool,
) -> "tuple[list[list[Credential]], Redactor]":
    """Checks the upstream settings, unlocks credentials and imports agents' settings.

    Returns the credentials of each sandbox, of which the command's own is the first, and a redactor
    of all the run's secrets. Raises `CrenelError`.
    """
    main = sandboxes[0][0]
    known = UpstreamProxyConfig(main.upstream_proxy).secrets
    if main.upstream_ca:
        from ..proxy.tls import client_context

        client_context(main.upstream_ca)
    passed = _passed_texts(sandboxes)
    if (pem := os.environ.get(KEY_VARIABLE)) and pem in passed.values():
        raise CrenelError(f"${KEY_VARIABLE} signs the record, and is never passed to a sandbox")
    credentials = [_unlock(each, fetched, passed, attended=attended) for each, _ in sandboxes]
    redactor = Redactor(
        known, [grant.placeholder for each, _ in sandboxes for grant in each.grants]
    )
    for credential in itertools.chain(*credentials):
        for secret in credential.secrets:
            redactor.known.add(secret, SecretName(credential.grant.name, FROM_GRANT))
    for settings, _ in sandboxes:
        if settings.env:
            from ..record.redaction.secret_values import add_variables

            add_variables(settings.env, redactor.known)
    for settings, sandbox in sandboxes:
        _fill_home(settings, sandbox, redactor, say)
    return credentials, redactor


def _passed_texts(sandboxes: Sequence[tuple[Settings, Sandbox]]) -> dict[str, str]:
    """Returns each text that goes into any sandbox, by a name for it. None may hold a secret."""
    passed: dict[str, str] = {}
    for settings, sandbox in sandboxes:
        place = "" if settings.zone in (None, MAIN) else f" of the zone {settings.zone}"
        texts = {**sandbox.environment, "the command": " ".join(sandbox.command)}
        passed |= {name + place: text for name, text in texts.items()}
    return passed


def _unlock(
    settings: Settings, fetched: "dict[str, HeldSecret]", passed: dict[str, str], *, attended: bool
) -> "list[Credential]":
    if settings.ssh:
        from ..credentials.ssh.user_agent import check_for_run

        check_for_run(settings.ssh, settings.writable)
    if not settings.grants:
        return []
    from ..credentials.runtime_secrets import unlock_all

    return unlock_all(settings.grants, fetched, passed, settings.writable, attended=attended)


def _fill_home(
    settings: Settings, sandbox: Sandbox, redactor: Redactor, say: Callable[[str], None]
) -> None:
    for name in dict.fromkeys(settings.bring):
        from ..agents.settings_importer import SettingsImporter

        say(SettingsImporter(AGENTS[name], sandbox.home, redactor, settings.writable).run())
    if settings.agent or settings.grants:
        from ..config.agent_setup import prepare_home

        prepare_home(settings, sandbox.home)


def secrets_note(known: KnownSecrets) -> list[str]:
    """Returns the banner's line about the known secrets. Each grant has a line of its own."""
    count = sum(each.source != FROM_GRANT for each in known.listed())
    return [f"{counted(count, 'known secret')}; list → crenel policy show"] * bool(count)
