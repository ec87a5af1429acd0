"""`crenel data` lists the data that zones keep from run to run, and `data remove` removes it."""

from argparse import ArgumentParser, Namespace

from ...engine.housekeeping.stored_data import data_sizes, remove_data
from ...engine.model.project import Project
from ...engine.sandbox.zone_data import DataSet, data_sets
from ...engine.util import paths
from ...engine.util.disk_usage import size
from ...engine.util.errors import CrenelError, unknown
from ...engine.util.text import counted
from ..messages import add_yes_option, agreed, say
from ..output import add_output_option, print_json, print_table


def configure(parser: ArgumentParser) -> None:
    _add_choice(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    sets = _chosen(args)
    if args.output == "json":
        for data, used in zip(sets, data_sizes(sets), strict=True):
            about = {"zone": data.zone, "set": data.number, "bytes": used}
            print_json(about | data.last_use | {"in_use": data.is_in_use()})
    elif sets:
        _print(sets)
    else:
        say(_none(args))
    return 0


def configure_remove(parser: ArgumentParser) -> None:
    _add_choice(parser)
    parser.add_argument("--set", type=int, metavar="N", help="only the set with this number")
    add_yes_option(parser)


def remove(args: Namespace) -> int:
    sets = _chosen(args)
    if args.set is not None and not (sets := [data for data in sets if data.number == args.set]):
        raise CrenelError(f"there is no set {args.set}. List them with `crenel data`")
    if not sets:
        say(_none(args))
        return 0
    last_runs = {data: data.last_use["run"] for data in sets}
    _print(sets)
    if not agreed(f"this removes {counted(len(sets), 'set')} of data for good", yes=args.yes):
        return 1
    removed = sum(_removed(data, run) for data, run in last_runs.items())
    say(f"removed {counted(removed, 'set')}")
    return int(removed < len(sets))


def _add_choice(parser: ArgumentParser) -> None:
    parser.add_argument("--zone", metavar="NAME", help="only this zone's")
    parser.add_argument("--project", metavar="FOLDER", help="that project's, even if it is gone")
    parser.add_argument("--all", action="store_true", help="that of every project")


def _chosen(args: Namespace) -> list[DataSet]:
    folder = paths.current_folder() / (args.project or "")
    sets = data_sets(None if args.all else Project.at(folder))
    if args.zone and sets and args.zone not in (zones := {data.zone for data in sets}):
        raise unknown("zone with data", args.zone, zones)
    return [data for data in sets if args.zone in (None, data.zone)]


def _none(args: Namespace) -> str:
    return f"no zone{'' if args.all else ' of this project'} has any data"


def _removed(data: DataSet, last_run: str) -> bool:
    try:
        remove_data(data, last_run)
    except CrenelError as error:
        say(f"leaving set {data.number} of {data.zone}: {error}")
        return False
    return True


def _print(sets: list[DataSet]) -> None:
    rows = (
        [
            data.zone,
            str(data.number),
            "unknown" if used is None else size(used),
            data.last_use["run"][:8] + " (running)" * data.is_in_use(),
            data.last_use["project"],
        ]
        for data, used in zip(sets, data_sizes(sets), strict=True)
    )
    print_table(("ZONE", "SET", "SIZE", "LAST RUN", "PROJECT"), rows)
