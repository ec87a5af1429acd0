"""`crenel keep`, `destroy`, `logs prune` and `clean` spare runs or remove them.

The last two also remove what crashes left, and `clean` the relay's unused volumes.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter

from ...engine.config.user import user_config
from ...engine.housekeeping import orphans, retention, unapplied
from ...engine.record.removals import seals_file
from ...engine.record.runs import Run, all_runs, find
from ...engine.record.text_formats import command_line
from ...engine.util import paths
from ...engine.util.clock import local_time
from ...engine.util.disk_usage import disk_use, size
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ..messages import add_yes_option, agreed, say
from ..output import add_output_option, print_json, print_table


def configure_keep(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a name, id or prefix")
    parser.add_argument("--undo", action="store_true", help="let it be pruned again")


def keep(args: Namespace) -> int:
    for run in list(map(find, args.runs)):
        retention.set_kept(run, not args.undo)
        fate = "is no longer kept" if args.undo else "is kept: pruning and clean pass it by"
        say(f"run {run.short_id} {fate}")
    return 0


def configure_destroy(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a name, id or prefix")
    parser.add_argument(
        "--force", action="store_true", help="even if it is kept, not shipped or not applied"
    )


def destroy(args: Namespace) -> int:
    named = {run.id: run for run in map(find, args.runs)}.values()
    # Of the runs that share a copy, only the last can go while it has work to apply.
    isolated = [run for run in named if "copy_id" in run.metadata]
    isolated.sort(key=lambda run: run.metadata["started_at"], reverse=True)
    for run in (*(run for run in named if run not in isolated), *isolated):
        retention.destroy_run(run, force=args.force)
        say(f"run {run.short_id} removed")
    return 0


def configure_prune(parser: ArgumentParser) -> None:
    add_output_option(parser)


def prune(args: Namespace) -> int:
    config = user_config()
    _clean_up_after_crashes()
    count = retention.prune(config.keep_days, config.keep_runs)
    unapplied.tidy_copies()
    retention.collect_checkpoints()
    if args.output == "json":
        print_json({"removed": count})
        return 0
    limits = f"{counted(config.keep_days, 'day')}, {counted(config.keep_runs, 'run')} a project"
    print(f"Removed {counted(count, 'run')}; the limits are {limits}")
    if count:
        say(f"their final signatures → {seals_file()}")
    return 0


def configure_clean(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="list them, and remove nothing")
    add_yes_option(parser)
    add_output_option(parser)


def clean(args: Namespace) -> int:
    reasons = [(run, retention.why_it_stays(run)) for run in all_runs()]
    chosen = [(run, disk_use(run.folder)) for run, reason in reasons if not reason]
    _list(chosen, args.output)
    for reason, count in Counter(reason for _, reason in reasons if reason).items():
        say(f"leaving {counted(count, 'run')}: {'it' if count == 1 else 'each'} {reason}")
    if args.dry_run:
        say(f"would remove {_amount(chosen)}")
        _clean_volumes(dry_run=True)
        return 0
    question = f"this removes {_amount(chosen)} for good; only their final signatures are kept"
    if chosen and not agreed(question, yes=args.yes):
        return 1
    say(f"removed {_amount([(run, used) for run, used in chosen if _remove(run)])}")
    _clean_up_after_crashes()
    unapplied.tidy_copies(everything=True)
    retention.collect_checkpoints()
    _clean_volumes(dry_run=False)
    return 0


def _clean_up_after_crashes() -> None:
    retention.empty_trash()
    if count := orphans.remove_all():
        say(f"cleaned up after {counted(count, 'crash', 'crashes')}")
    count, problems = len(orphans.pods_left()), orphans.remove_pods(paths.current_folder())
    if count > len(problems):
        say(f"deleted {counted(count - len(problems), 'pod')} that no run uses")
    for problem in problems:
        say(problem)


def _clean_volumes(*, dry_run: bool) -> None:
    if not paths.relay_marker().exists():
        return
    from ...engine.sandbox.backends.docker.engine import remove_volumes, unused_volumes

    try:
        names = unused_volumes() if dry_run else remove_volumes(unused_volumes())
    except CrenelError as error:
        say(f"leaving the relay's volumes: {error}")
        return
    if names:
        done = "would remove" if dry_run else "removed"
        say(f"{done} {counted(len(names), 'unused volume')} of the relay: {', '.join(names)}")


def _remove(run: Run) -> bool:
    try:
        retention.destroy_run(run, by="`crenel clean`", collect=False)
    except CrenelError as error:  # It was kept or removed while the prompt waited.
        say(str(error))
        return False
    return True


def _amount(chosen: list[tuple[Run, int]]) -> str:
    return f"{counted(len(chosen), 'run')}, {size(sum(used for _, used in chosen))}"


def _list(chosen: list[tuple[Run, int]], output: str) -> None:
    if output == "json":
        for run, used in chosen:
            print_json({"id": run.id, "bytes": used})
    elif chosen:
        print_table(("RUN ID", "STARTED", "SIZE", "COMMAND"), (_row(*each) for each in chosen))


def _row(run: Run, used: int) -> list[str]:
    started, command = run.metadata["started_at"], run.metadata["command"]
    return [run.short_id, local_time(started), size(used), command_line(command)]
