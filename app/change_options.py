"""The arguments by which `diff` and `undo` choose a run and some of its changes."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from ..engine.record.runs import Run, find
from ..engine.util.errors import CrenelError
from ..engine.workspace.checkpoints.history import History
from ..engine.workspace.diff.choosing import relative_to, runs_here
from ..engine.workspace.diff.timeline import Selection
from .output import add_run_argument


def add_run_and_paths(parser: ArgumentParser) -> None:
    """Call it after the command's own options have been added."""
    add_run_argument(parser, "the newest in this project")
    parser.add_argument("--all", action="store_true", help="include the changes from outside")
    parser.usage = f"{parser.format_usage().partition(': ')[2].rstrip()} [-- PATH...]"
    parser.epilog = "Paths after `--` limit it to those files, and to what is in those folders."
    parse = parser.parse_known_args

    def parse_paths(words: Sequence[str] | None, _: None = None) -> tuple[Namespace, list[str]]:
        """Splits at `--` itself, since argparse would take the first path for the run."""
        words = [*(sys.argv[1:] if words is None else words), "--"]
        args, extra = parse(words[: words.index("--")])
        args.paths = words[words.index("--") + 1 : -1]
        return args, extra

    vars(parser)["parse_known_args"] = parse_paths


def chosen_run(reference: str | None) -> Run:
    try:
        return find(runs_here()[0].id if reference is None else reference)
    except CrenelError as error:
        if reference and os.path.lexists(reference):
            raise CrenelError(f"{error}. To name a path, put `--` before it") from None
        raise


def selection_from(args: Namespace, history: History, after: int | None = None) -> Selection:
    workspace = history.workspace
    paths = tuple(relative_to(workspace, path) for path in args.paths)
    return Selection(args.step, after, paths, outside=args.all)


def json_path(path: str) -> str:
    """Spells out the bytes that are not UTF-8, which JSON cannot hold."""
    return os.fsencode(path).decode(errors="backslashreplace")
