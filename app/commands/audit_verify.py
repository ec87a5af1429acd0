"""`crenel audit verify FILE`: check a bundle, on any machine."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.audit.bundle_verifier import verify_bundle
from ..audit.options import add_trust_options, trust_roots_from
from ..audit.progress import showing_progress
from ..audit.report import print_report
from ..output import add_output_option


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="made by `crenel audit --export`")
    add_trust_options(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    with showing_progress("verifying") as progress:
        report = verify_bundle(args.file, progress, trust_roots_from(args))
    print_report(report, f"Verifying bundle: {args.file}", args)
    return report.exit_code
