"""`crenel init` writes a first `agent.yaml`, and a Dockerfile if asked."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.agents.registry import AGENTS
from ...engine.config.project_file import OWN_FILE_NAME, ProjectFile, name_in
from ...engine.credentials import store
from ...engine.util.errors import CrenelError
from ..messages import say

DOCKERFILE_NAME = "Dockerfile.agent"

_MARKERS = {
    "python": ("pyproject.toml", "requirements.txt", "setup.py"),
    "node": ("package.json",),
    "rust": ("Cargo.toml",),
}
_PACKAGES = {"python": "python3 python3-pip python3-venv", "rust": "build-essential cargo"}

_AGENT_YAML = """\
# What `crenel run` does in this folder. After a change, it asks you to accept this file again.
{head}
# When no rule covers a request: auto (ask while someone can answer), ask, deny or allow.
unlisted: auto

# Try a rule with `crenel policy check URL`.
policy: |
{uses}
  # use github
  # net allow_http "docs.example.com"
  # net allow_http "api.example.com" GET "/v1/**"
  # net allow_tcp "git.example.com:22"
  # net deny "*.ads.example.com"
"""

_DOCKERFILE = """\
# This build runs outside Crenel's proxy.
FROM node:24-slim
RUN apt-get update \\
 && apt-get install -y --no-install-recommends {packages} \\
 && rm -rf /var/lib/apt/lists/*
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "agent", nargs="?", choices=AGENTS, help="the agent to run (default: a shell)"
    )
    parser.add_argument(
        "--dockerfile",
        action="store_true",
        default=sys.platform != "linux",  # There the host's own programs cannot run in a sandbox.
        help=f"also write {DOCKERFILE_NAME}, with the agent in it, and run in that image",
    )


def main(args: Namespace) -> int:
    workspace = Path.cwd()
    files: dict[str, str] = {}
    if args.dockerfile:
        files[DOCKERFILE_NAME] = _dockerfile(workspace, args.agent)
    files[_file_name(workspace)] = _agent_yaml(
        workspace, args.agent, with_dockerfile=args.dockerfile
    )
    for name in files:
        if os.path.lexists(name):
            raise CrenelError(f"{name} is already here. Edit it, or move it away first")
    for name, text in files.items():
        with open(name, "x", encoding="utf-8") as file:
            file.write(text)
    written = ProjectFile.read(workspace)
    written.trust()
    heading = f"wrote and trusted {' and '.join(reversed(files))}:"
    say("\n".join([heading, *written.review(), f"Next: {_next_steps(args.agent)}"]))
    return 0


def _next_steps(agent: str | None) -> str:
    if agent and (grants := AGENTS[agent].grants) and not any(map(store.find, grants)):
        return f"crenel grant {grants[0]}, then crenel run"
    return "crenel run"


def _file_name(workspace: Path) -> str:
    """Returns `crenel.yaml` if the folder's `agent.yaml` is not one that Crenel can use."""
    try:
        return OWN_FILE_NAME if ProjectFile.read(workspace).is_foreign else name_in(workspace)
    except CrenelError:
        return OWN_FILE_NAME


def _toolchains(workspace: Path) -> list[str]:
    return [
        name for name, files in _MARKERS.items() if any((workspace / f).exists() for f in files)
    ]


def _agent_yaml(workspace: Path, agent: str | None, *, with_dockerfile: bool) -> str:
    head = f"command: [{agent or 'bash'}]\n" + f"dockerfile: {DOCKERFILE_NAME}\n" * with_dockerfile
    if agent and with_dockerfile:  # A program in an image is not taken for the agent unasked.
        head += f"agent_setup: {agent}\n"
    fragments = ["base", *([f"agents/{agent}"] if agent else [])]
    fragments += [f"toolchains/{name}" for name in _toolchains(workspace)]
    return _AGENT_YAML.format(head=head, uses="\n".join(f"  use {name}" for name in fragments))


def _dockerfile(workspace: Path, agent: str | None) -> str:
    extra = [_PACKAGES[name] for name in _toolchains(workspace) if name in _PACKAGES]
    text = _DOCKERFILE.format(packages=" ".join(["ca-certificates curl git ripgrep", *extra]))
    return text + (f"RUN {AGENTS[agent].install}\n" if agent else "")
