"""`crenel trust` shows what `agent.yaml` grants, and accepts it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.config.project_file import PASSED_OVER, ProjectFile
from ...engine.util.errors import CrenelError
from ..messages import can_ask, confirm, say
from ..run_prompts import review


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "On a terminal it asks first. It prints the hash that `crenel run --trust=SHA256` takes."
    )


def main(args: Namespace) -> int:
    file = ProjectFile.read(Path.cwd())
    if file.digest is None and file.is_trusted:
        lack = PASSED_OVER if file.is_foreign else f"this folder has no {file.name}"
        raise CrenelError(f"{lack}. `crenel init` writes a file for Crenel")
    if file.is_trusted or not can_ask():
        say(review(file))
    elif not confirm(review(file), "Accept this?", default=False):
        say("not accepted")
        return 1
    if not file.is_trusted:
        file.trust()
        say("accepted")
    file.keep_trust()
    if file.digest:
        print(file.digest)
    return 0
