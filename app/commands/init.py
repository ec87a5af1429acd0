"""`crenel init`: writes a first `agent.yaml`, and a Dockerfile if asked."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.agents.registry import AGENTS
from ...engine.config import templates
from ...engine.config.trust import FILE_NAME, ProjectFile
from ...engine.util.errors import CrenelError
from ..messages import say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "agent", nargs="?", choices=AGENTS, help="the agent to run (default: a shell)"
    )
    parser.add_argument(
        "--dockerfile",
        action="store_true",
        default=sys.platform != "linux",  # There the host's own programs cannot run in a sandbox.
        help=f"also write {templates.DOCKERFILE}, with the agent in it, and run in that image",
    )


def main(args: Namespace) -> int:
    workspace = Path.cwd()
    files: dict[str, str] = {}
    if args.dockerfile:
        files[templates.DOCKERFILE] = templates.dockerfile(workspace, args.agent)
    files[FILE_NAME] = templates.agent_yaml(workspace, args.agent, with_dockerfile=args.dockerfile)
    for name in files:
        if os.path.lexists(name):
            raise CrenelError(f"{name} is already here. Edit it, or move it away first")
    for name, text in files.items():
        with open(name, "x", encoding="utf-8") as file:
            file.write(text)
    written = ProjectFile.read(workspace)
    written.trust()
    heading = f"wrote and trusted {' and '.join(reversed(files))}:"
    say("\n".join([heading, *written.review(), "Next: crenel run"]))
    return 0
