"""Generates the text of a first `agent.yaml` and Dockerfile."""

from pathlib import Path

from ..agents.registry import AGENTS

DOCKERFILE = "Dockerfile.agent"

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


def _toolchains(workspace: Path) -> list[str]:
    return [
        name for name, files in _MARKERS.items() if any((workspace / f).exists() for f in files)
    ]


def agent_yaml(workspace: Path, agent: str | None, *, with_dockerfile: bool) -> str:
    head = f"command: [{agent or 'bash'}]\n" + f"dockerfile: {DOCKERFILE}\n" * with_dockerfile
    fragments = ["base", *([f"agents/{agent}"] if agent else [])]
    fragments += [f"toolchains/{name}" for name in _toolchains(workspace)]
    return _AGENT_YAML.format(head=head, uses="\n".join(f"  use {name}" for name in fragments))


def dockerfile(workspace: Path, agent: str | None) -> str:
    extra = [_PACKAGES[name] for name in _toolchains(workspace) if name in _PACKAGES]
    text = _DOCKERFILE.format(packages=" ".join(["ca-certificates curl git ripgrep", *extra]))
    return text + (f"RUN {AGENTS[agent].install}\n" if agent else "")
