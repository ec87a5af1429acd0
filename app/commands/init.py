"""`crenel init` writes a first `agent.yaml`, from the project's container files if it has any."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from ...engine.agents.registry import AGENTS
from ...engine.config.project_file import OWN_FILE_NAME, ProjectFile, name_in
from ...engine.credentials import store
from ...engine.util.errors import CrenelError, error_context
from ..messages import can_ask, confirm, say


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "It takes what it can from a devcontainer.json and from Compose files."
    parser.add_argument(
        "agent", nargs="?", choices=AGENTS, help="the agent to run (default: a shell)"
    )
    parser.add_argument(
        "--dockerfile",
        action="store_true",
        default=sys.platform != "linux",  # There the host's own programs cannot run in a sandbox.
        help="also write Dockerfile.agent, with the agent in it, and run in that image",
    )
    parser.add_argument(
        "--from",
        dest="sources",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="read this devcontainer.json or Compose file, and not those in the usual places",
    )
    parser.add_argument(
        "--service",
        metavar="NAME",
        action="append",
        default=[],
        help="make this Compose service a zone, though it is in a profile or is built here",
    )
    parser.add_argument(
        "--no-import", action="store_true", help="read no devcontainer.json and no Compose file"
    )


def main(args: Namespace) -> int:
    from ...engine.project_import.imported_project import ImportedProject
    from ...engine.project_import.new_files import NewFiles

    workspace = Path.cwd()
    if args.no_import and (args.sources or args.service):
        raise CrenelError("--no-import excludes --from and --service")
    _refuse_existing(name := _file_name(workspace))
    new, read = NewFiles(workspace, args.agent), None
    if not args.no_import:
        try:
            project = ImportedProject(workspace, args.sources, args.service)
        except CrenelError as error:
            raise CrenelError(f"{error}\nNothing was written. --no-import does without") from None
        new.add_imported(project)
        read = project.files
    if args.dockerfile:
        new.add_dockerfile()
    texts = {name: new.agent_yaml(), **new.texts}
    written = _write(workspace, texts)
    names, steps = " and ".join(texts), _next_steps(args.agent)
    if read and read.sources:
        heading = f"wrote {names} from {', '.join(read.sources)}:"
        steps = steps if _offer(written, heading, [*read.notes]) else f"crenel trust, then {steps}"
        say(f"next: {steps}")
    else:
        written.trust()
        say("\n".join([f"wrote and trusted {names}:", *written.review(), f"Next: {steps}"]))
    return 0


def _offer(file: ProjectFile, heading: str, notes: list[str]) -> bool:
    """Shows a file that was made from the repository's, and returns whether the user trusts it."""
    lines = [heading, *file.review()]
    if notes:
        lines += ["Left out or changed:", *(f"  {note}" for note in notes)]
    if not can_ask():
        say("\n".join(lines))
    elif confirm("\n".join(lines), "Accept this?", default=False):
        file.trust()
    return file.is_trusted


def _refuse_existing(name: str) -> None:
    if os.path.lexists(name):
        raise CrenelError(f"{name} is already here. Edit it, or move it away first")


def _write(workspace: Path, texts: dict[str, str]) -> ProjectFile:
    """Writes all of the files, or none if one cannot be written or read back."""
    with ExitStack() as undo:
        for name, text in texts.items():
            _refuse_existing(name)
            with (
                error_context(f"cannot write {name}", OSError),
                open(name, "x", encoding="utf-8", errors="replace") as file,
            ):
                undo.callback(os.unlink, name)
                file.write(text)
        written = ProjectFile.read(workspace)
        undo.pop_all()
    return written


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
