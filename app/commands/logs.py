"""`crenel logs` prints what a run's command wrote, and `crenel logs show` its events."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import get_args

from ...engine.model.zones import MAIN
from ...engine.record.reader import event_query, log_query, read
from ...engine.record.runs import Run, all_runs, find
from ...engine.record.schema import EVENTS, LEVELS, LOGS, Event, LogLine, Source
from ...engine.record.text_formats import event_badge, event_hint, is_denial, time_of_day, zone_tag
from ...engine.util.errors import CrenelError
from ...engine.util.text import console_line, escape_controls, first_few, plain_line
from .. import output
from ..messages import say

CATEGORIES = ("run", "net", "secret", "fs", "exec", "tool", "proxy", "zone", "audit", "diag")

_LEVEL_STYLES = {"trace": "dim", "debug": "dim", "warn": "yellow", "error": "bold red"}


def configure(parser: ArgumentParser) -> None:
    output.add_run_argument(parser)
    output.add_tail_options(parser, "lines")
    parser.add_argument("--stream", choices=("stdout", "stderr"), help="only this stream")
    parser.add_argument("--grep", metavar="TEXT", help="only lines that contain exactly this text")
    output.add_zone_option(parser, "this zone's output (default: main)")
    parser.add_argument("--all-zones", action="store_true", help="the output of every zone")
    output.add_output_option(parser)


def main(args: Namespace) -> int:
    if args.all_zones and args.zone is not None:
        raise CrenelError("give --zone or --all-zones, not both")
    run = find(args.run)
    zone = MAIN if args.zone is None and not args.all_zones else args.zone
    query = log_query(args.stream, args.grep, args.since).within(run, zone)
    if run.zones and args.zone is None and not args.all_zones:
        others = escape_controls(first_few(run.zones[1:]))
        say(f"this is main's output. For that of {others}, add --zone NAME or --all-zones")
    render = partial(_coloured if output.use_colour() else _plain, args.all_zones)
    blocks = read(run, LOGS, query, args.last, args.follow)
    output.print_blocks(blocks, None if args.output == "json" else render)
    return 0


def _plain(tagged: bool, entry: LogLine) -> str:
    tag = zone_tag(entry) if tagged else ""
    return f"[{escape_controls(entry['timestamp'])}] {tag}{plain_line(entry['line'])}"


def _coloured(tagged: bool, entry: LogLine) -> str:
    """Formats a line in colour. The command's colours end with it, never in Crenel's text."""
    stamp = output.paint(
        f"[{escape_controls(entry['timestamp'])}]", "red" if entry["stream"] == "stderr" else "dim"
    )
    line = console_line(entry["line"])
    tag = output.paint(zone_tag(entry), "cyan") if tagged and "zone" in entry else ""
    return f"{stamp} {tag}{line}{output.RESET if '\x1b' in line else ''}"


def configure_show(parser: ArgumentParser) -> None:
    output.add_run_argument(parser, default="the one that is running")
    output.add_tail_options(parser, "events")
    parser.add_argument("--category", choices=CATEGORIES, help="only this category")
    parser.add_argument("--level", choices=LEVELS, help="only this level and above")
    parser.add_argument("--source", choices=get_args(Source.__value__), help="only this source")
    output.add_zone_option(parser)
    output.add_output_option(parser)


def show(args: Namespace) -> int:
    run = _only_running() if args.run is None else find(args.run)
    query = event_query(args.category, args.source, args.level, args.since).within(run, args.zone)
    blocks = read(run, EVENTS, query, args.last, args.follow)
    output.print_blocks(blocks, None if args.output == "json" else _event_line)
    return 0


def _only_running() -> Run:
    running = [run for run in all_runs() if run.state == "running"]
    if len(running) != 1:
        situation = f"{len(running)} runs are running" if running else "no run is running"
        raise CrenelError(f"{situation}, so name the one to show. See `crenel logs list`")
    return find(running[0].id)


def _event_line(event: Event) -> str:
    badge, style = event_badge(event), _LEVEL_STYLES.get(event["level"], "")
    if is_denial(event):
        style = "bold reverse red" if event["category"] in ("net", "secret") else "yellow"
    stamp = f"[{time_of_day(event['ts'])}]"
    name = output.paint(f"{escape_controls(event['event']):<22}", "cyan")
    message = zone_tag(event) + escape_controls(event["msg"])
    line = f"{output.paint(stamp, 'dim')} {output.paint(f'{badge:<5}', style)} {name} {message}"
    hint = event_hint(event)
    return f"{line}\n{' ' * len(stamp)} {hint}" if hint else line
