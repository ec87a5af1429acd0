"""Implements `crenel diff`, which prints what a run changed."""

import sys
from argparse import ArgumentParser, Namespace

from ...engine.util.clock import local_time, timestamp
from ...engine.util.text import counted, escape_controls, first_few
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.diff.patch import patch
from ...engine.workspace.diff.review import FileDiff, Review, ReviewedStep
from ...engine.workspace.diff.timeline import Selection
from ..change_options import add_run_and_paths, chosen_run, json_path, selection_from
from ..messages import say
from ..output import (
    DIFF_STYLES,
    add_output_option,
    count,
    paint,
    print_json,
    print_lines,
    print_table,
)

_UNDONE = {"no": "", "partly": "partly undone", "yes": "undone"}


def configure(parser: ArgumentParser) -> None:
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--stat", action="store_true", help="list the files, with their line counts")
    view.add_argument("--steps", action="store_true", help="list the steps")
    parser.add_argument("--step", type=count, metavar="N", help="only this step")
    add_output_option(parser)
    add_run_and_paths(parser)


def main(args: Namespace) -> int:
    history = History(chosen_run(args.run).id)
    selection = selection_from(args, history)
    review = Review(history, Store())
    if args.steps:
        _print_steps(review, review.steps(selection), args.output)
        return 0
    files = review.files(selection)
    if args.output == "json":
        for file in files:
            print_json(_file_json(file, review, with_patch=not args.stat))
    elif args.stat:
        _print_stat(files)
    elif sys.stdout.isatty():
        for file in files:
            _print_for_people(file)
    else:
        for file in files:
            sys.stdout.buffer.writelines(patch(file, review.workspace))
    sys.stdout.flush()
    _say_what_is_missing(review, selection, files)
    return 0


def _print_for_people(file: FileDiff) -> None:
    remarks = ", ".join(filter(None, (file.verb, _remark(file))))
    print(paint(f"{escape_controls(file.path)} ({remarks})", "bold"))
    print_lines(
        paint(line.sign.decode() + line.text, DIFF_STYLES[line.kind]) for line in file.lines()
    )
    print()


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
        entry["patch"] = b"".join(patch(file, review.workspace)).decode(errors="backslashreplace")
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


def _say_what_is_missing(review: Review, selection: Selection, files: list[FileDiff]) -> None:
    """Tells on stderr of the changes that the diff cannot show."""
    named = {
        "git": review.git_lines(selection),
        "no diff, since they were not read": [file.path for file in files if file.is_unread],
        "with overlapping edits from outside": [file.path for file in files if file.is_mixed],
        "changed, but in no checkpoint": review.timeline.left_out(selection),
    }
    for heading, names in named.items():
        if names:
            say(f"{heading}: {first_few(names)}")
    if outside := len(review.timeline.from_outside(selection)):
        say(f"changes from outside, in {counted(outside, 'file')}, are shown only with --all")
    elif not files and not any(named.values()):
        say(f"no such changes in run {review.timeline.history.run_id[:8]}")
