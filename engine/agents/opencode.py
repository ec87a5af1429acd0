"""Describes opencode."""

from pathlib import Path

from .agent import Agent, Service, SettingsFolder

_SETTINGS = "opencode.json opencode.jsonc tui.json"

AGENT = Agent(
    name="opencode",
    title="opencode",
    rules=Path(__file__).with_suffix(".rules"),
    package="opencode-ai",
    install="npm install --global opencode-ai",
    resume="--continue",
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
