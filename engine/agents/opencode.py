"""Describes opencode."""

from pathlib import Path

from .agent import Agent, Service, SettingsFolder
from .sessions import Sessions

_SETTINGS = "opencode.json opencode.jsonc tui.json"

AGENT = Agent(
    name="opencode",
    title="opencode",
    rules=Path(__file__).with_suffix(".rules"),
    package="opencode-ai",
    install="npm install --global opencode-ai",
    sessions=Sessions(
        by_id="--session {id}",
        latest="--continue",
        headers="x-opencode-session-id x-opencode-session x-session-affinity",
        choosers="-c --continue -s --session --fork",
        latest_flags="-c --continue",
        headless="run",
        task_flags="--prompt --command -f --file",
        prompt_argument="headless",
        switches="-c --continue --fork --print-logs --pure --thinking -i --interactive --auto "
        "--mdns --mini --no-replay",
        lists="-f --file --cors",
    ),
    services={"openrouter": [Service(("openrouter.ai",), ("OPENROUTER_API_KEY",))]},
    grants=("anthropic", "openai", "gemini", "openrouter"),
    login_variables=(
        *("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        *("OPENROUTER_API_KEY", "OPENCODE_API_KEY"),
    ),
    folders=(
        SettingsFolder(
            ".config/opencode",
            f"AGENTS.md {_SETTINGS} agent agents command commands plugin plugins skill skills "
            "themes tool tools",
            variable="XDG_CONFIG_HOME/opencode",
            settings_files=_SETTINGS,
        ),
        SettingsFolder(".agents", "skills"),
    ),
    secret_keys=("apiKey", "environment"),
)
