"""Describes Codex."""

from pathlib import Path

from .agent import Agent, Service, SettingsFolder

AGENT = Agent(
    name="codex",
    rules=Path(__file__).with_suffix(".rules"),
    install="npm install --global @openai/codex",
    folders=(
        SettingsFolder(
            ".codex",
            "AGENTS.md AGENTS.override.md config.toml hooks.json agents prompts rules skills",
            variable="CODEX_HOME",
            settings_file="config.toml",
        ),
        SettingsFolder(".agents", "skills"),
    ),
    secret_keys=("set", "experimental_bearer_token"),
    # These choose a keyring, and the sandbox has none.
    host_keys=("cli_auth_credentials_store", "mcp_oauth_credentials_store"),
    # It sends its key to chatgpt.com too, for the list of models.
    services={
        "openai": [Service(("api.openai.com", "chatgpt.com"), ("OPENAI_API_KEY", "CODEX_API_KEY"))]
    },
)
