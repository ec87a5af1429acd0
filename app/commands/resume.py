"""`crenel resume` starts an ended run again, in its folder or copy and with its options."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...engine.config.settings import Settings
from ...engine.housekeeping.unapplied import has_unapplied_work
from ...engine.record.runs import Run, find
from ...engine.resume import earlier_run
from ...engine.resume.command import resumed_command
from ...engine.util.errors import CrenelError
from ...engine.workspace.isolated.copies import WorkspaceCopy, copy_of, fresh_homes_dir
from ..run_options import add_resume_options, resumed_settings
from ..run_prompts import sharing_notes
from .run import add_mode_options, launch


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a name, id or prefix")
    add_mode_options(parser)
    add_resume_options(parser)


def main(args: Namespace) -> int:
    return launch(_settings, args)


def _settings(args: Namespace) -> Settings:
    run = find(args.run)
    earlier_run.check_resumable(run)
    is_isolated, copy = "copy_id" in run.metadata, copy_of(run.id)
    copy = copy if copy and _mark_as_used(copy.folder) else None
    fresh_home = _fresh_home(run)
    if is_isolated and any(o.name == "isolate" and text != "true" for o, text in args.options):
        raise CrenelError(f"run {run.short_id} is isolated, and stays so when it is resumed")
    is_isolated |= any(o.name == "isolate" and text == "true" for o, text in args.options)
    os.chdir(run.metadata["cwd"])
    args.options = earlier_run.options_of(run, args.options)
    notes = [f"this resumes run {run.short_id}{_place(run, copy)}"]

    def command_for(settings: Settings) -> tuple[str, ...]:
        home = fresh_home if settings.fresh_home else settings.project.home
        command = resumed_command(run, args.command, home)
        notes.extend(filter(None, [command.note]))
        return command.words

    settings = resumed_settings(args, command_for)
    is_isolated |= settings.is_remote
    is_renamed = any(option.name == "name" for option, _ in args.options)
    return replace(
        settings,
        resumes=run.id,
        name=settings.name if is_renamed else run.metadata["name"],
        isolate=is_isolated,
        copy_id=copy.id if copy else None,
        home_id=fresh_home.parent.name if fresh_home else None,
        stand_ins_for=earlier_run.secrets_with_stand_ins(run),
        notes=(*notes, *([] if is_isolated else sharing_notes(settings.project)), *settings.notes),
    )


def _fresh_home(run: Run) -> Path | None:
    """Returns the run's `--fresh-home`, if it had one that was kept."""
    name = run.metadata.get("home_id")
    return kept / "home" if name and _mark_as_used(kept := fresh_homes_dir() / name) else None


def _mark_as_used(folder: Path) -> bool:
    """Keeps housekeeping from removing a folder as idle. Returns whether it is still there."""
    with suppress(FileNotFoundError):
        os.utime(folder)
        return True
    return False


def _place(run: Run, copy: WorkspaceCopy | None) -> str:
    if "copy_id" not in run.metadata:
        return ""
    if copy:
        return ", in its copy"
    place = ", in a new copy of your folder"
    if has_unapplied_work(run):
        return f"{place}, which lacks the work that `crenel apply {run.short_id}` would bring"
    return place
