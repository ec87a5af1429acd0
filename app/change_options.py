"""Finds the run and the changes that the arguments of `diff`, `undo` and `apply` mean."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ..engine.model.project import Project
from ..engine.record.runs import Run, all_runs, find
from ..engine.util.errors import CrenelError
from ..engine.util.paths import current_folder
from ..engine.workspace.apply.undo_target import last_undo, to_redo
from ..engine.workspace.checkpoints.history import History
from ..engine.workspace.diff.timeline import Selection
from .output import add_run_argument


def add_run_and_paths(parser: ArgumentParser) -> None:
    """Adds `RUN`, `--all` and `-- PATH...`. Call it after the command's own options."""
    add_run_argument(parser, "the newest in this project")
    parser.add_argument(
        "--all", action="store_true", help="include changes made outside the sandbox"
    )
    add_paths(parser)


def add_paths(parser: ArgumentParser) -> None:
    """Adds `-- PATH...`. Call it after all other arguments."""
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
    """Returns the run that was named, or else the newest in this project."""
    try:
        return find(_runs_here()[0].id if reference is None else reference)
    except CrenelError as error:
        if reference and os.path.lexists(reference):
            raise CrenelError(f"{error}. To name a path, put `--` before it") from None
        raise


def last_undone_here() -> Run:
    """Returns the run of this project with the latest undo that has not been redone."""
    runs = _runs_here()
    return max(runs, key=lambda run: last_undo(to_redo(run.id)))


def selection_from(args: Namespace, history: History, after: int | None = None) -> Selection:
    paths = relative_paths(history.origin or history.workspace, args.paths)
    return Selection(args.step, after, paths, outside=args.all)


def relative_paths(workspace: Path, typed: Sequence[str]) -> tuple[str, ...]:
    return tuple(_relative_to(workspace, path) for path in typed)


def json_path(path: str) -> str:
    """Spells out the bytes that are not UTF-8, which JSON cannot hold."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _runs_here() -> list[Run]:
    """Lists the runs of the current folder's project. Raises CrenelError if there are none.

    Those whose workspace holds the folder come first. Within each group the newest does.
    """
    here = current_folder()
    runs = [(run, Path(run.metadata["cwd"])) for run in all_runs() if not run.problem]
    project = Project.at(here).state
    related = {folder for folder in {f for _, f in runs} if Project.at(folder).state == project}
    around = [run for run, folder in runs if here.is_relative_to(folder)]
    beside = [run for run, folder in runs if folder in related and not here.is_relative_to(folder)]
    if not around and not beside:
        raise CrenelError("no run was made in this project. Name one from `crenel list --all`")
    return around + beside


def _relative_to(workspace: Path, typed: str) -> str:
    """Returns a path as checkpoints name it. It need not exist, and may be a link."""
    if not typed:
        raise CrenelError("an empty string is not a path. `.` is the current folder")
    path = Path(os.path.normpath(typed if os.path.isabs(typed) else current_folder() / typed))
    for candidate in (path, path.parent.resolve() / path.name, path.resolve()):
        if candidate.is_relative_to(workspace):
            return str(candidate.relative_to(workspace))
    raise CrenelError(f"{path} is outside the run's folder, {workspace}")
