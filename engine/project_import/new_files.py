"""Writes the text of the first `agent.yaml`, and of any Dockerfiles that it names."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ..agents.registry import AGENTS
from .dockerfiles import ImageBuild
from .imported_project import ImportedProject
from .tree import KeyTree

DOCKERFILE_NAME = "Dockerfile.agent"

_MARKERS = {
    "python": ("pyproject.toml", "requirements.txt", "setup.py"),
    "node": ("package.json",),
    "rust": ("Cargo.toml",),
}
_PACKAGES = {"python": "python3 python3-pip python3-venv", "rust": "build-essential cargo"}
_NODE = "node:24"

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
_PORTS = """
# One run at a time can publish a port. For several, remove this and use `crenel publish`.
"""
_ZONES = """
# Each is a sandbox of its own, which the command reaches as NAME:PORT.
"""

_DOCKERFILE = """\
# This build runs outside Crenel's proxy.
FROM {node}-slim
RUN apt-get update \\
 && apt-get install -y --no-install-recommends {packages} \\
 && rm -rf /var/lib/apt/lists/*
"""
_WITH_NODE = """\
# The agent gets a Node of its own, which comes last in PATH.
COPY --from={node} /usr/local /opt/agent
ENV PATH=$PATH:/opt/agent/bin
RUN PATH=/opt/agent/bin:$PATH NPM_CONFIG_PREFIX=/opt/agent {install}
"""


class NewFiles:
    def __init__(self, workspace: Path, agent: str | None) -> None:
        self.texts: dict[str, str] = {}
        """The text of each Dockerfile, by its path in the workspace."""
        self._workspace = workspace
        self._agent = agent
        self._main: KeyTree = {}
        self._zones: KeyTree = {}
        self._notes: list[str] = []

    def add_imported(self, project: ImportedProject) -> None:
        self._main, self._zones = dict(project.main), dict(project.zones)
        self._notes = [*project.files.notes]
        build = project.main_build
        if self._agent and (image := self._main.pop("image", None)):
            build = ImageBuild(f"FROM {image}\n", None, None, project.files.sources[0])
        if build and self._agent:
            build = build._replace(text=_with_agent(build, self._agent), original=None)
        if build:
            self._main["dockerfile"] = self._place(build, DOCKERFILE_NAME, project)
        for zone, each in project.builds.items():
            file = self._place(each, f"Dockerfile.zone-{zone}", project)
            self._zones[zone] = {"dockerfile": file} | self._zones[zone]

    def _place(self, build: ImageBuild, name: str, project: ImportedProject) -> str:
        """Returns the path of the build's Dockerfile, which is a new one if it has to be."""
        if build.original:
            return project.files.name(build.original)
        beside = project.container.folder if project.container else project.files.workspace
        path = project.files.name((build.folder or beside) / name)
        self.texts[path] = build.copy()
        return path

    def add_dockerfile(self) -> None:
        """Gives the command an image with the agent in it, unless it has an image already."""
        if self._has_image():
            return
        extra = [_PACKAGES[name] for name in self._toolchains() if name in _PACKAGES]
        packages = " ".join(["ca-certificates curl git ripgrep", *extra])
        install = f"RUN {AGENTS[self._agent].install}\n" if self._agent else ""
        self.texts[DOCKERFILE_NAME] = _DOCKERFILE.format(node=_NODE, packages=packages) + install
        self._main["dockerfile"] = DOCKERFILE_NAME

    def agent_yaml(self) -> str:
        agent, main = self._agent, dict(self._main)
        head: KeyTree = {"command": [agent or "bash"]}
        head |= {key: main.pop(key) for key in ("image", "dockerfile") if key in main}
        if agent and self._has_image():  # A program in an image is not taken for the agent unasked.
            head["agent_setup"] = agent
        ports = _PORTS + _yaml({"ports": main.pop("ports")}) if "ports" in main else ""
        fragments = ["base", *([f"agents/{agent}"] if agent else [])]
        fragments += [f"toolchains/{name}" for name in self._toolchains()]
        uses = "\n".join(f"  use {name}" for name in fragments)
        text = _AGENT_YAML.format(head=_yaml(head | main) + ports, uses=uses)
        if self._zones:
            text += _ZONES + _yaml({"zones": self._zones})
        if self._notes:
            text += "\n# What `crenel init` left out or changed:\n"
        printable = ("".join(c if c.isprintable() else "?" for c in note) for note in self._notes)
        return text + "".join(f"#   {note}\n" for note in printable)

    def _has_image(self) -> bool:
        return "image" in self._main or "dockerfile" in self._main

    def _toolchains(self) -> list[str]:
        has = self._workspace.joinpath
        return [name for name, files in _MARKERS.items() if any(has(f).exists() for f in files)]


def _with_agent(build: ImageBuild, agent: str) -> str:
    """Returns the Dockerfile with steps that install the agent, whatever the image has."""
    install = AGENTS[agent].install
    node = f"{_NODE}-{'alpine' if 'alpine' in build.base_image else 'slim'}"
    needs_node = install.startswith("npm ")
    steps = _WITH_NODE.format(node=node, install=install) if needs_node else f"RUN {install}\n"
    return f"{build.text.rstrip()}\n\nUSER root\n{steps}"


def _yaml(keys: KeyTree) -> str:
    """Returns YAML in which a short list is on one line."""

    def sequence(representer: Any, items: list[str | int]) -> Any:
        is_short = len(str(items)) < 80
        return representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)

    yaml: Any = YAML(pure=True)
    yaml.Representer = type("Representer", (yaml.Representer,), {})
    yaml.Representer.add_representer(list, sequence)
    yaml.width = 1 << 30
    yaml.indent(sequence=4, offset=2)
    yaml.dump(keys, text := io.StringIO())
    return text.getvalue()
