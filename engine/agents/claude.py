"""Describes Claude Code."""

from pathlib import Path

from .agent import Agent, HomeSettings, Service, SettingsFolder
from .sessions import Sessions

_KEY = "ANTHROPIC_API_KEY"
# A subscription's token, from `claude setup-token`.
_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_STATE = ".claude.json"


def _onboarded(_: str) -> HomeSettings:
    """Returns the state after its first-run screens, which ask for a login despite a token."""
    return {_STATE: {"hasCompletedOnboarding": True}}


def _accepted_key(placeholder: str) -> HomeSettings:
    """Returns the state in which it has agreed to use a key, which it knows by its end."""
    answers = {"approved": [placeholder[-20:]], "rejected": []}
    return {_STATE: _onboarded(placeholder)[_STATE] | {"customApiKeyResponses": answers}}


AGENT = Agent(
    name="claude",
    title="Claude Code",
    rules=Path(__file__).with_suffix(".rules"),
    package="@anthropic-ai/claude-code",
    install="npm install --global @anthropic-ai/claude-code",
    sessions=Sessions(
        by_id="--resume {id}",
        latest="--continue",
        headers="x-claude-code-session-id",
        choosers="-c --continue -r --resume --session-id --fork-session --from-pr --teleport",
        latest_flags="-c --continue",
        headless="-p --print",
        prompt_argument="always",
        switches="-c --continue -p --print --allow-account-switch --ax-screen-reader --bare "
        "--brief --allow-dangerously-skip-permissions --dangerously-skip-permissions --chrome "
        "--no-chrome --disable-slash-commands --exclude-dynamic-system-prompt-sections --ide "
        "--fork-session --forward-subagent-text --include-hook-events --restricted --safe-mode "
        "--include-partial-messages --no-session-persistence --replay-user-messages --verbose "
        "--strict-mcp-config --tmux",
        lists="--add-dir --allowedTools --allowed-tools --betas --disallowedTools --file --tools "
        "--disallowed-tools --mcp-config",
    ),
    services={
        "anthropic": [
            Service(("api.anthropic.com",), (_KEY,), "X-Api-Key"),
            Service(("api.anthropic.com",), (_TOKEN,), prefix="sk-ant-oat"),
        ]
    },
    grants=("anthropic",),
    login_variables=(
        *(_KEY, _TOKEN, "ANTHROPIC_AUTH_TOKEN"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
    ),
    own_login=(".claude/.credentials.json", "claudeAiOauth"),
    logins={_KEY: _accepted_key, _TOKEN: _onboarded},
    note="leave Claude Code's own sandbox (/sandbox) off: it cannot start within Crenel's",
    folders=(
        SettingsFolder(
            ".claude",
            "CLAUDE.md settings.json keybindings.json agents commands hooks output-styles rules "
            "skills",
            variable="CLAUDE_CONFIG_DIR",
            settings_files="settings.json",
        ),
        SettingsFolder(
            "",
            _STATE,
            variable="CLAUDE_CONFIG_DIR",
            settings_files=_STATE,
            only=("mcpServers", "projects.{workspace}.mcpServers"),
        ),
    ),
    secret_keys=(
        "apiKeyHelper",
        "awsAuthRefresh",
        "awsCredentialExport",
        "gcpAuthRefresh",
        "otelHeadersHelper",
        "headersHelper",
    ),
    host_keys=("sandbox",),
)
