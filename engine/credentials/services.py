"""Lists the services that can be granted by their name alone."""

from typing import NamedTuple


class Service(NamedTuple):
    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    header: str = "Authorization"
    begins: str = ""
    """How the secrets of this kind begin."""


_GITHUB_HOSTS = (
    "github.com",
    "api.github.com",
    "uploads.github.com",
    "codeload.github.com",
    "raw.githubusercontent.com",
)

BUILT_IN = {
    "github": [Service(_GITHUB_HOSTS, ("GH_TOKEN", "GITHUB_TOKEN"))],
    "anthropic": [
        Service(("api.anthropic.com",), ("ANTHROPIC_API_KEY",), "X-Api-Key"),
        # A subscription's token, from `claude setup-token`.
        Service(("api.anthropic.com",), ("CLAUDE_CODE_OAUTH_TOKEN",), begins="sk-ant-oat"),
    ],
    # Codex sends its key to chatgpt.com too, for the list of models.
    "openai": [Service(("api.openai.com", "chatgpt.com"), ("OPENAI_API_KEY", "CODEX_API_KEY"))],
}
"""The last kind that a secret fits is the one that counts."""


def command_to_grant(name: str) -> str:
    return f"crenel grant {name}" + ("" if name in BUILT_IN else " --host HOST --env VARIABLE")
