"""Lists the services that can be granted by their name alone."""

from ..agents.agent import Service
from ..agents.registry import AGENTS

_GITHUB_HOSTS = (
    "github.com",
    "api.github.com",
    "uploads.github.com",
    "codeload.github.com",
    "raw.githubusercontent.com",
)

BUILT_IN = {"github": [Service(_GITHUB_HOSTS, ("GH_TOKEN", "GITHUB_TOKEN"))]} | {
    name: kinds for agent in AGENTS.values() for name, kinds in agent.services.items()
}
"""Each name's kinds of secret. The last kind that a secret fits is the one that counts."""


def command_to_grant(name: str) -> str:
    return f"crenel grant {name}" + ("" if name in BUILT_IN else " --host HOST --env VARIABLE")
