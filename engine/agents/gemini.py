"""Describes Gemini CLI."""

from pathlib import Path

from .agent import Agent, HomeSettings, Service, SettingsFolder
from .sessions import Sessions

_KEY = "GEMINI_API_KEY"
_SETTINGS = ".gemini/settings.json"


def _key_chosen(_: str) -> HomeSettings:
    return {_SETTINGS: {"security": {"auth": {"selectedType": "gemini-api-key"}}}}


AGENT = Agent(
    name="gemini",
    title="Gemini CLI",
    rules=Path(__file__).with_suffix(".rules"),
    package="@google/gemini-cli",
    install="npm install --global @google/gemini-cli",
    sessions=Sessions(
        by_id="--resume {id}",
        latest="--resume latest",
        files=".gemini/tmp/*/chats/session-*",
        choosers="-r --resume --session-id --session-file",
        headless="-p --prompt",
        task_flags="-p --prompt -i --prompt-interactive",
        prompt_flag="--prompt",
        prompt_argument="always",
        switches="-d --debug --skip-trust -s --sandbox -y --yolo --screen-reader --raw-output "
        "--accept-raw-output-risk",
    ),
    services={
        # opencode reads the second variable, and aider puts the key in the URL.
        "gemini": [
            Service(
                ("generativelanguage.googleapis.com",),
                (_KEY, "GOOGLE_GENERATIVE_AI_API_KEY"),
                "X-Goog-Api-Key",
                query="key",
            )
        ]
    },
    grants=("gemini",),
    login_variables=(_KEY, "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"),
    own_login=(".gemini/oauth_creds.json", "refresh_token"),
    logins={_KEY: _key_chosen},
    # It passes over a file of system defaults that root does not own, so these go in the home.
    defaults={
        _SETTINGS: {"general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}}
    },
    folders=(
        SettingsFolder(
            ".gemini",
            "GEMINI.md settings.json keybindings.json agents commands policies skills",
            variable="GEMINI_CLI_HOME/.gemini",
            settings_files="settings.json",
        ),
        SettingsFolder(".agents", "skills"),
    ),
    secret_keys=("clientSecret",),
    host_keys=(
        *("tools.sandbox", "security.toolSandboxing"),
        *("general.enableAutoUpdate", "general.enableAutoUpdateNotification"),
    ),
)
