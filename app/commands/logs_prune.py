"""`crenel logs prune` removes the runs that are too old or too many, and what crashes left."""

from argparse import ArgumentParser, Namespace

from ...engine.config.user import user_config
from ...engine.housekeeping import orphans
from ...engine.housekeeping.removal import collect_checkpoints, empty_trash
from ...engine.housekeeping.retention import prune
from ...engine.record.tombstones import seals_file
from ...engine.util.text import counted
from ..messages import say
from ..output import add_output_option, print_json


def configure(parser: ArgumentParser) -> None:
    add_output_option(parser)


def main(args: Namespace) -> int:
    config = user_config()
    clean_up_after_crashes()
    count = prune(config.keep_days, config.keep_runs)
    collect_checkpoints()
    if args.output == "json":
        print_json({"removed": count})
        return 0
    limits = f"{counted(config.keep_days, 'day')}, {counted(config.keep_runs, 'run')}"
    print(f"Removed {counted(count, 'run')}; the limits are {limits}")
    if count:
        say(f"their seals → {seals_file()}")
    return 0


def clean_up_after_crashes() -> None:
    empty_trash()
    if count := orphans.remove_all():
        say(f"cleaned up after {counted(count, 'crash', 'crashes')}")
