"""Declares `-n`, `--follow` and `--since`, and prints the lines of a run's JSONL file."""

import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from typing import Any

from ..engine.record.query import rendered
from ..engine.util.clock import ago
from .output import count, print_stored


def add_tail_options(parser: ArgumentParser, things: str) -> None:
    """Adds the options for `args.last`, `args.follow` and `args.since`, a timestamp."""
    parser.add_argument(
        "-n", dest="last", type=count, metavar="N", help=f"only the last N {things} that match"
    )
    parser.add_argument(
        "-f", "--follow", action="store_true", help=f"print new {things} until the run ends"
    )
    parser.add_argument(
        "--since", type=ago, metavar="DUR", help="only from the last 30s, 10m, 2h, 1d, ..."
    )


def print_blocks(blocks: Iterable[bytes], render: Callable[[Any], str] | None) -> None:
    """Prints each entry through `render`, or else as stored, and flushes after each block."""
    for block in blocks:
        if render:
            print("\n".join(rendered(block, render)))
        else:
            print_stored(block)
        sys.stdout.flush()
