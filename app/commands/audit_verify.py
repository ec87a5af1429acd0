"""`crenel audit verify FILE`: check a bundle, on any machine."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.audit.bundle import verify_bundle
from ..output import add_output_option
from .audit_progress import showing_progress
from .audit_report import add_trust_options, print_report, trust_roots_from


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="made by `crenel audit --export`")
    add_trust_options(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    with showing_progress("verifying") as progress:
        report = verify_bundle(args.file, progress, trust_roots_from(args))
    print_report(report, f"Verifying bundle: {args.file}", args)
    return report.exit_code
