"""`crenel doctor` checks the folders and the configuration, and tries each back end."""

import platform
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from importlib.metadata import version

from ...engine.doctor import setup, smoke_test
from ...engine.doctor.setup import Finding
from ...engine.model.backends import LOCAL_BACKENDS
from ...engine.util.text import escape_controls
from ..output import add_output_option, paint, print_json, print_lines
from ..run_options import add_cluster_options, cluster_settings_from

_BADGES = {"ok": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "It contacts a cluster only if these flags or your settings choose one."
    add_cluster_options(parser)
    parser.add_argument(
        "--role", action="store_true", help="print the Kubernetes Role that Crenel needs, and exit"
    )
    add_output_option(parser)


def main(args: Namespace) -> int:
    """Exits with 0 if a run can start: nothing is wrong with the set-up, and a back end works."""
    if args.role:
        from ...engine.sandbox.backends.kubernetes import role

        print(role.FILE.read_text(), end="")
        return 0
    on_cluster = cluster_settings_from(args)
    if args.output != "json":
        system = f"{platform.system()} {platform.release()}, Python {platform.python_version()}"
        print(f"crenel {version('crenel')} on {system}")
    sections = {"Folders": setup.folders, "Configuration": setup.configuration}
    basics = [_show(title, check(), args.output) for title, check in sections.items()]
    named = [text.lower() for option, text in args.options if option.name == "backend"][-1:]
    local = [name for name, backend in LOCAL_BACKENDS.items() if backend.runs_here]
    names = [name for name in local if name in named or not (named or on_cluster)]
    working: list[str] = []
    for name in names:
        findings = smoke_test.try_backend(name, is_optional=bool(working))
        working += [name] * _show(f"Back end: {name}", findings, args.output)
    if on_cluster:
        from ...engine.doctor.cluster import try_cluster

        works = _show("Back end: kubernetes", try_cluster(on_cluster), args.output)
        working = ["kubernetes"] * works
    can_run = all(basics) and bool(working)
    if args.output != "json":
        verdict = f"can run here, with {' or '.join(working)}" if can_run else "cannot run here yet"
        print(f"\nCrenel {verdict}.")
    return 0 if can_run else 1


def _show(title: str, findings: list[Finding], output: str) -> bool:
    """Prints a section's findings. Returns whether none of them failed or was skipped."""
    if output == "json":
        for finding in findings:
            print_json({"section": title, **asdict(finding)})
    else:
        print(f"\n{paint(title, 'bold')}")
        print_lines(line for finding in findings for line in _lines(finding))
    return all(finding.status in ("ok", "warn") for finding in findings)


def _lines(finding: Finding) -> list[str]:
    text = f"{finding.subject}: {finding.detail}" + (f"\nFix: {finding.fix}" if finding.fix else "")
    first, *rest = map(escape_controls, text.split("\n"))
    badge = paint(f"[{finding.status}]".ljust(6), _BADGES[finding.status])
    return [f"  {badge} {first}", *(f"         {line}" for line in rest)]
