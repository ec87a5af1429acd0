"""Describes GitHub Copilot CLI."""

from pathlib import Path

from .agent import Agent, Service, SettingsFolder
from .sessions import Sessions

_TOKEN = "COPILOT_GITHUB_TOKEN"
# Each plan has hosts of its own.
_PLANS = ("", "individual.", "business.", "enterprise.")
_HOSTS = ("api.github.com", *(f"api.{plan}githubcopilot.com" for plan in _PLANS))
_SETTINGS = "settings.json mcp-config.json lsp-config.json"

AGENT = Agent(
    name="copilot",
    title="Copilot CLI",
    rules=Path(__file__).with_suffix(".rules"),
    package="@github/copilot",
    install="npm install --global @github/copilot",
    sessions=Sessions(
        by_id="--resume={id}",
        latest="--continue",
        in_system_prompt=r"/session-state/([\da-f-]{36})",
        choosers="--continue -r --resume --session-id -n --name",
        latest_flags="--continue",
        headless="-p --prompt",
        task_flags="-p --prompt -i --interactive --attachment",
        prompt_flag="--prompt",
        switches="--continue",
    ),
    services={"copilot": [Service(_HOSTS, (_TOKEN,))]},
    # It would take the github grant too, but that token can usually do far more than ask a model.
    grants=("copilot",),
    login_variables=(_TOKEN, "COPILOT_PROVIDER_BASE_URL"),
    own_login=(".copilot/config.json", "loggedInUsers"),
    folders=(
        SettingsFolder(
            ".copilot",
            f"copilot-instructions.md {_SETTINGS} agents hooks instructions skills",
            variable="COPILOT_HOME",
            settings_files=_SETTINGS,
        ),
        SettingsFolder(".agents", "skills"),
    ),
    host_keys=("sandbox", "proxyUrl"),
)
