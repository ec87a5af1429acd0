"""`crenel logs prune` removes the runs that are too old or too many, and what crashes left."""

from argparse import ArgumentParser, Namespace

from ...engine.config.user import user_config
from ...engine.housekeeping import orphans
from ...engine.housekeeping.removal import collect_checkpoints, empty_trash
from ...engine.housekeeping.retention import prune
from ...engine.record.tombstones import seals_file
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
    print(
        f"Removed {count} run(s); the limits are {config.keep_days} days, {config.keep_runs} runs"
    )
    if count:
        say(f"their seals → {seals_file()}")
    return 0


def clean_up_after_crashes() -> None:
    empty_trash()
    if count := orphans.remove_all():
        say(f"swept up after {count} crash(es)")
