"""`crenel logs` prints what a run's command wrote."""

from argparse import ArgumentParser, Namespace

from ...engine.record.reader import log_query, read
from ...engine.record.runs import find
from ...engine.record.schema import LOGS, LogLine
from ...engine.util.text import console_line, escape_controls, plain_line
from ..output import (
    RESET,
    add_output_option,
    add_run_argument,
    add_tail_options,
    paint,
    print_blocks,
    use_colour,
)


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_tail_options(parser, "lines")
    parser.add_argument("--stream", choices=("stdout", "stderr"), help="only this stream")
    parser.add_argument("--grep", metavar="TEXT", help="only lines that hold exactly this text")
    add_output_option(parser)


def main(args: Namespace) -> int:
    query = log_query(args.stream, args.grep, args.since)
    blocks = read(find(args.run), LOGS, query, args.last, args.follow)
    print_blocks(blocks, None if args.output == "json" else _coloured if use_colour() else _plain)
    return 0


def _plain(entry: LogLine) -> str:
    return f"[{escape_controls(entry['timestamp'])}] {plain_line(entry['line'])}"


def _coloured(entry: LogLine) -> str:
    """Formats a line in colour. The command's colours end with it, never in Crenel's text."""
    stamp = paint(
        f"[{escape_controls(entry['timestamp'])}]", "red" if entry["stream"] == "stderr" else "dim"
    )
    line = console_line(entry["line"])
    return f"{stamp} {line}{RESET if '\x1b' in line else ''}"
