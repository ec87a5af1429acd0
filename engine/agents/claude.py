"""Describes Claude Code."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath

from ..util.paths import closing_fd
from .agent import Agent, Service, SettingsFolder

# A subscription's token, from `claude setup-token`.
_TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
_STATE = PurePath(".claude.json")
_DONE = "hasCompletedOnboarding"
# A larger state file has been through the first-run screens long ago.
_STATE_LIMIT = 1024 * 1024


def skip_onboarding(home: Path, granted: Collection[str]) -> None:
    """Marks the first-run screens as seen, since they ask for a login despite a granted token.

    A state file that is not a small JSON object is left alone.
    """
    if _TOKEN_VARIABLE not in granted:
        return
    from .home import write_in_home

    with suppress(OSError, ValueError, TypeError, RecursionError):
        state = _read(home / _STATE) if os.path.lexists(home / _STATE) else {}
        if _DONE not in state:
            write_in_home(home, _STATE, json.dumps(state | {_DONE: True}).encode())


def _read(path: Path) -> dict[str, object]:
    with closing_fd(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        return json.loads(os.read(file, _STATE_LIMIT))


AGENT = Agent(
    name="claude",
    rules=Path(__file__).with_suffix(".rules"),
    install="npm install --global @anthropic-ai/claude-code",
    folders=(
        SettingsFolder(
            ".claude",
            "CLAUDE.md settings.json keybindings.json agents commands hooks output-styles rules "
            "skills",
            variable="CLAUDE_CONFIG_DIR",
            settings_file="settings.json",
        ),
    ),
    secret_keys=(
        "apiKeyHelper",
        "awsAuthRefresh",
        "awsCredentialExport",
        "gcpAuthRefresh",
        "otelHeadersHelper",
    ),
    host_keys=("sandbox",),  # Its own sandbox blocks the proxy.
    services={
        "anthropic": [
            Service(("api.anthropic.com",), ("ANTHROPIC_API_KEY",), "X-Api-Key"),
            Service(("api.anthropic.com",), (_TOKEN_VARIABLE,), prefix="sk-ant-oat"),
        ]
    },
    prepare_home=skip_onboarding,
)
