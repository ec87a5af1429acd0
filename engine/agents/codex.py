"""Describes Codex."""

from pathlib import Path

from .agent import Agent, HomeSettings, Service, SettingsFolder
from .sessions import Sessions

_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_LOGIN = ".codex/auth.json"

# Its approval policy is left as it is. Its daemon would end with the run, and first copy 400 MB
# into each project's home.
_SYSTEM_CONFIG = """\
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

[features]
daemon_auto_start = false
"""


def _logged_in(placeholder: str) -> HomeSettings:
    """Returns a stored login, since only `codex exec` reads a key from the environment."""
    return {_LOGIN: {"OPENAI_API_KEY": placeholder}}


AGENT = Agent(
    name="codex",
    title="Codex",
    rules=Path(__file__).with_suffix(".rules"),
    package="@openai/codex",
    install="npm install --global @openai/codex",
    sessions=Sessions(
        by_id="resume {id}",
        latest="resume --last",
        headers="session-id session_id",
        choosers="resume fork --last --all --include-non-interactive",
        latest_flags="--last",
        headless="exec e",
        task_flags="-i --image",
        prompt_argument="always",
        switches="--last --all --include-non-interactive --strict-config --oss --approve-for-me "
        "--dangerously-bypass-approvals-and-sandbox --dangerously-bypass-hook-trust --yolo "
        "--full-auto --worktree --search --no-alt-screen --no-daemon --skip-git-repo-check "
        "--trust --ephemeral --ignore-user-config --ignore-rules --json --cloud",
        lists="-i --image",
    ),
    # It sends its key to chatgpt.com too, for the list of models.
    services={"openai": [Service(("api.openai.com", "chatgpt.com"), _KEYS)]},
    grants=("openai",),
    login_variables=(*_KEYS, "CODEX_ACCESS_TOKEN"),
    own_login=(_LOGIN, "tokens"),
    logins={_KEYS[0]: _logged_in},
    system_files={Path("/etc/codex/config.toml"): _SYSTEM_CONFIG},
    note="Codex's own sandbox is off, as it cannot start within Crenel's; "
    "with another -s or sandbox_mode, its commands fail",
    folders=(
        SettingsFolder(
            ".codex",
            "AGENTS.md AGENTS.override.md config.toml hooks.json agents prompts rules skills",
            variable="CODEX_HOME",
            settings_files="config.toml hooks.json",
        ),
        SettingsFolder(".agents", "skills"),
    ),
    secret_keys=("set", "experimental_bearer_token"),
    host_keys=(
        *("sandbox_mode", "default_permissions", "check_for_update_on_startup"),
        # These choose a keyring, and the sandbox has none.
        *("cli_auth_credentials_store", "mcp_oauth_credentials_store"),
    ),
)
