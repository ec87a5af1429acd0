"""Describes aider."""

from pathlib import Path

from .agent import Agent, SettingsFolder
from .sessions import Sessions

_SETTINGS = ".aider.conf.yml .aider.model.settings.yml .aider.model.metadata.json"

AGENT = Agent(
    name="aider",
    title="aider",
    rules=Path(__file__).with_suffix(".rules"),
    package="aider-chat",
    install="apt-get update && apt-get install -y --no-install-recommends pipx"
    " && PIPX_HOME=/opt/pipx PIPX_BIN_DIR=/usr/local/bin pipx install aider-chat",
    sessions=Sessions(
        latest="--restore-chat-history",
        choosers="--restore-chat-history --no-restore-chat-history",
        headless="-m --message --msg -f --message-file",
        task_flags="-m --message --msg -f --message-file --load",
        prompt_flag="--message",
        switches="--restore-chat-history --no-restore-chat-history",
    ),
    calls_tools=False,  # It reads edits and commands out of the reply's text.
    grants=("anthropic", "openai", "gemini", "openrouter"),
    login_variables=("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"),
    folders=(SettingsFolder("", _SETTINGS, settings_files=_SETTINGS),),
    secret_keys=(
        *("api-key", "anthropic-api-key", "openai-api-key", "set-env"),
        *("api_key", "extra_headers"),
    ),
)
