"""Implements `crenel diff`, which prints what a run changed."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TextIO

from ...engine.control.activity import mark_reviewed
from ...engine.record.runs import Run
from ...engine.util.clock import local_time, timestamp
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted, escape_controls, headed_lists
from ...engine.workspace.apply.advice import require_isolated
from ...engine.workspace.apply.log import LoggedApply
from ...engine.workspace.apply.unapplied import CopyWork
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.diff.patch import patch
from ...engine.workspace.diff.review import FileDiff, Review, ReviewedStep, diffs_of
from ...engine.workspace.diff.timeline import Selection
from ..change_options import add_run_and_paths, chosen_run, json_path, selection_from
from ..messages import say
from ..output import (
    DIFF_STYLES,
    add_output_option,
    count,
    paint,
    print_json,
    print_table,
)

_UNDONE = {"no": "", "partly": "partly undone", "yes": "undone"}


def configure(parser: ArgumentParser) -> None:
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--stat", action="store_true", help="list the files, with their line counts")
    view.add_argument("--steps", action="store_true", help="list the steps")
    parser.add_argument("--step", type=count, metavar="N", help="only this step")
    parser.add_argument(
        "--unapplied", action="store_true", help="of an isolated run, what `apply` would bring"
    )
    add_output_option(parser)
    add_run_and_paths(parser)


def main(args: Namespace) -> int:
    if args.unapplied and (args.steps or args.step is not None):
        raise CrenelError("--unapplied is of all steps together, so it takes no --step or --steps")
    run, store = chosen_run(args.run), Store()
    history = History(run.id)
    selection = selection_from(args, history)
    if history.origin:  # What came from outside came through `exec`, and an apply brings it.
        selection = selection._replace(outside=True)
    review = Review(history, store)
    if run.state != "running":
        mark_reviewed(run.folder)
    if args.steps:
        _print_steps(review, review.steps(selection), args.output)
        if history.origin and selection.step is None:
            _print_applies(CopyWork(run.id).applies, args.output)
        return 0
    files = _files(run, review, selection, store, unapplied=args.unapplied)
    if args.output == "json":
        for file in files:
            print_json(_file_json(file, review, with_patch=not args.stat))
    elif args.stat:
        _print_stat(files)
    elif sys.stdout.isatty():
        for file in files:
            print_for_people(file, sys.stdout)
    else:
        for file in files:
            sys.stdout.buffer.writelines(patch(file, review.users_folder))
    sys.stdout.flush()
    _say_what_is_missing(review, selection, files)
    return 0


def _files(
    run: Run, review: Review, selection: Selection, store: Store, *, unapplied: bool
) -> list[FileDiff]:
    """Returns the diffs. Those of a resumed isolated run start where its copy was made."""
    if unapplied:
        require_isolated(run)
    is_resumed = run.metadata.get("copy_id") not in (None, run.id)
    if not (unapplied or (is_resumed and selection.step is None)):
        return review.files(selection)
    work, covers = CopyWork(run.id), selection.path_filter()
    changes = work.files if unapplied else work.all_files
    return diffs_of((change for change in changes if covers(change.path)), store)


def print_for_people(file: FileDiff, to: TextIO) -> None:
    remarks = ", ".join(filter(None, (file.verb, _remark(file))))
    print(paint(f"{escape_controls(file.path)} ({remarks})", "bold"), file=to)
    lines = (paint(line.sign.decode() + line.text, DIFF_STYLES[line.kind]) for line in file.lines())
    to.writelines(f"{line}\n" for line in (*lines, ""))


def _print_stat(files: list[FileDiff]) -> None:
    if not files:
        return
    rows = [(f.verb, _size(f), f.path + (f" ({r})" if (r := _remark(f)) else "")) for f in files]
    print_table(("CHANGE", "LINES", "PATH"), rows, {"created": "green", "deleted": "red"})
    added, removed = (sum(file.counts[side] for file in files) for side in (0, 1))
    print(f"{counted(len(files), 'file')}, +{added} -{removed} lines")


def _size(file: FileDiff) -> str:
    if file.is_unread or file.is_binary:
        return "not read" if file.is_unread else "binary"
    return f"+{file.counts[0]} -{file.counts[1]}"


def _remark(file: FileDiff) -> str:
    author = {"command": "", "outside": "from outside", "unknown": "author unknown"}[file.by]
    return ", ".join(filter(None, (author, _UNDONE[file.undone])))


def _file_json(file: FileDiff, review: Review, *, with_patch: bool) -> dict[str, object]:
    entry: dict[str, object] = {
        "path": json_path(file.path),
        "change": file.verb,
        "by": file.by,
        "undone": file.undone,
        "added": file.counts[0],
        "removed": file.counts[1],
        "binary": file.is_binary,
        "unread": file.is_unread,
    }
    if with_patch:
        entry["patch"] = b"".join(patch(file, review.users_folder)).decode(
            errors="backslashreplace"
        )
    return entry


def _print_steps(review: Review, steps: list[ReviewedStep], output: str) -> None:
    rows: list[tuple[object, ...]] = []
    for step, undone in steps:
        git = review.git_lines(Selection(step.number))
        if output == "json":
            entry = step._asdict() | {"time": timestamp(step.time), "undone": undone}
            calls = [
                {"span_id": c.span_id, "label": escape_controls(c.label)} for c in step.tool_calls
            ]
            print_json(entry | {"tool_calls": calls, "git": git})
        else:
            cause = "; ".join([*(call.label for call in step.tool_calls), *git])
            lines, time = f"+{step.added} -{step.removed}", local_time(timestamp(step.time))
            rows.append((step.number, time, step.files, lines, undone, cause))
    if rows:
        print_table(("STEP", "TIME", "FILES", "LINES", "UNDONE", "TOOL CALLS AND GIT"), rows)
    elif not steps:
        say("no steps")


def _print_applies(applies: list[LoggedApply], output: str) -> None:
    from ...engine.workspace.git.changes import describe_git

    rows: list[tuple[object, ...]] = []
    for number, each in enumerate(applies, 1):
        time, source = timestamp(each.operation.time), each.source
        files = sum(not change.is_of_folder for change in each.made.files)
        git = describe_git(each.made.git)
        if output == "json":
            entry = {"apply": number, "time": time, "digest": each.operation.digest, "files": files}
            more = {"branch": source.branch, "commits": source.commits, "git": git}
            print_json(entry | more | {"undone": each.undone})
        else:
            rows.append((number, local_time(time), files, each.undone, "; ".join(git)))
    if rows:
        print()
        print_table(("APPLY", "TIME", "FILES", "UNDONE", "GIT"), rows)


def _say_what_is_missing(review: Review, selection: Selection, files: list[FileDiff]) -> None:
    """Tells on stderr of the changes that the diff cannot show."""
    named = {
        "git": review.git_lines(selection),
        "no diff, since they were not read": [file.path for file in files if file.is_unread],
        "with overlapping edits from outside": [file.path for file in files if file.is_mixed],
        "changed, but in no checkpoint": review.timeline.left_out(selection),
    }
    for line in headed_lists(named):
        say(line)
    if outside := len(review.timeline.from_outside(selection)):
        say(f"changes from outside, in {counted(outside, 'file')}, are shown only with --all")
    elif not files and not any(named.values()):
        say(f"no such changes in run {review.timeline.history.run_id[:8]}")
