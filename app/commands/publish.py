"""`crenel publish` forwards a port of a live sandbox to the host, or lists the sandbox's ports."""

from argparse import ArgumentParser, Namespace

from ...engine.config.values import parse_port_pair
from ...engine.control import client
from ...engine.model.zones import zone_of
from ...engine.record import runs
from ...engine.util.errors import CrenelError, error_context
from ...engine.view.port_rows import address_of, published_line
from ..messages import say
from ..output import add_output_option, add_zone_option, print_json, print_table


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--zone NAME] [--output FORMAT] RUN [HOSTPORT:PORT...]"
    parser.add_argument("run", metavar="RUN", help="a name, id or prefix")
    # With `nargs="*"`, Python 3.13.0's argparse loses the ports that follow an option.
    parser.add_argument(
        "ports",
        nargs="+",
        default=[],
        metavar="HOSTPORT:PORT",
        help="or one number for both. With none, lists the ports that listen or are published",
    ).required = False
    add_zone_option(parser, "the ports' zone (default: main; a list has every zone's)")
    add_output_option(parser)


def main(args: Namespace) -> int:
    pairs = [*map(_pair, args.ports)]
    run = runs.find(args.run)
    run.check_zone(args.zone)
    if run.state != "running":
        raise CrenelError(f"run {run.short_id} has ended, and its servers with it")
    for host_port, port in pairs:
        published = client.publish(run.id, port, host_port, args.zone)
        say(published_line(published))
        if args.output == "json":
            print_json(published)
    if pairs:
        return 0
    ports = client.status(run.id).get("ports", [])
    ports = [each for each in ports if args.zone in (None, zone_of(each))]
    if args.output == "json":
        for each in ports:
            print_json(each)
    elif ports:
        rows = (
            (
                zone_of(it),
                it["port"],
                "yes" if it["listening"] else "no",
                address_of(it) or "-",
                it["command"],
            )
            for it in ports
        )
        header = "ZONE", "PORT", "LISTENING", "PUBLISHED AT", "COMMAND"
        print_table(header, rows, omit=() if run.zones else ("ZONE",))
    else:
        place = f"the zone {args.zone} of run" if args.zone else "run"
        say(f"no port listens in {place} {run.short_id}, and none is published")
    return 0


def _pair(text: str) -> tuple[int, int]:
    with error_context(repr(text)):
        return parse_port_pair(text)
