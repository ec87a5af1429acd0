"""Prints what the audit commands find: a verification's report, a page of entries, and progress."""

import sys
import time
from argparse import Namespace
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ...engine.audit.checker import AuditProgress
from ...engine.audit.report import AuditPart, AuditReport, AuditVerdict
from ...engine.util.text import clip, counted, escape_controls, plain_line
from ..output import paint, print_json, print_lines

RULE = "=" * 63
OK, FAIL, OPEN, NOTE = "[ok]", "[FAIL]", "[!!]", "-"

type MarkedLine = tuple[str, str]

_STYLES = {OK: "green", FAIL: "bold red", OPEN: "yellow"}
_MARKS: dict[AuditVerdict, str] = {
    "intact": OK,
    "tampered": FAIL,
    "unsealed": OPEN,
    "untrusted": OPEN,
}
_SUBJECTS: dict[AuditPart, str] = {
    "chain": "Hash chain",
    "files": "Files",
    "signatures": "Signatures",
    "rekor": "Rekor",
    "shipped": "Copy",
}
_NOT_REACHED = (NOTE, "Not checked past the fault")

type Found = tuple[str, Any, str, str]
"""A run's id, a `ChainEntry` or the database's row, the summary or matching line, and the zone."""

# A matching line can be a quarter of a megabyte; a summary is shorter than this.
_LINE_WIDTH = 200
_COMMAND_WIDTH = 60

# Seconds between redraws on a terminal, and between lines in a log. Quicker work shows nothing.
REDRAW_SECONDS = 0.1
LOG_SECONDS = 1.0
_BAR_WIDTH = 24


def print_report(report: AuditReport, title: str, args: Namespace) -> None:
    if args.output == "json":
        print_json(report.as_json())
        return
    sections = {
        "Log Integrity": _integrity(report),
        "Local Signatures": _signatures(report),
        "External Attestations (Sigstore/Rekor)": _rekor_proofs(report),
    }
    if getattr(args, "postgres", None) is not None:
        sections["Shipped Copy (PostgreSQL)"] = _shipped(report)
    if report.zones:
        sections["Zones"] = _zones(report)
    print_lines([escape_controls(title), RULE])
    for heading, lines in sections.items():
        print_lines([heading, *(f"  {_marked(*line)}" for line in lines)])
    verdict = f"{report.verdict.upper()} - {report.conclusion}"
    print_lines([RULE, f"VERDICT: {_marked(_MARKS[report.verdict], verdict)}"])


def _marked(mark: str, text: str) -> str:
    return f"{paint(mark, _STYLES.get(mark, ''))} {escape_controls(text)}"


def _fault(report: AuditReport, *parts: AuditPart) -> MarkedLine | None:
    problem = report.problem
    if problem and problem.part in parts:
        return FAIL, f"{_SUBJECTS[problem.part]}: {problem.message}"
    return None


def _integrity(report: AuditReport) -> Iterator[MarkedLine]:
    if _fault(report, "chain", "files", "signatures"):
        yield _fault(report, "chain", "files") or _NOT_REACHED
        return
    yield OK, f"Hash chain: {report.entries} entries, no gaps, all hashes valid"
    if report.hashes_only:
        yield NOTE, f"Files: left out; this bundle of run_{report.run_id} holds only their hashes"
    else:
        yield OK, f"Files: {report.covered_bytes} bytes of run_{report.run_id} match the chain"
    if unsigned := report.entries - report.signed_seq:
        yield OPEN, f"The last {unsigned} entries are not signed"
    if report.lost_entries:
        lost = f"{report.lost_entries} more entries, never signed,"
        yield OPEN, f"{lost} have lost bytes, as after a power cut"
    if report.uncovered_bytes:
        yield OPEN, f"The files hold {report.uncovered_bytes} more bytes, which no entry covers"


def _signatures(report: AuditReport) -> Iterator[MarkedLine]:
    if _fault(report, "chain", "files", "signatures"):
        yield _fault(report, "signatures") or _NOT_REACHED
        return
    yield OK, f"{report.attestations} attestations, all signatures valid"
    if not report.sealed:
        last = f"entry {report.signed_seq} at {report.signed_at}"
        yield OPEN, f"No seal; the last checkpoint signed {last}"
    if report.trusted:
        yield OK, f"Trusted signer: {report.signer}"
    else:
        yield OPEN, f"Unknown signer: {report.signer}"
        yield NOTE, "Ask the signer for the output of `crenel audit key`. If it shows the same:"
        yield NOTE, f"crenel audit trust {report.signer}"


def _zones(report: AuditReport) -> Iterator[MarkedLine]:
    if _fault(report, "chain", "files", "signatures"):
        yield _NOT_REACHED
    elif report.hashes_only:
        yield NOTE, f"{', '.join(report.zones)}; what each did is left out of this bundle"
    else:
        for name, zone in report.zones.items():
            ran = f"{clip(zone.command, _COMMAND_WIDTH)} in {zone.place}, " * bool(zone.command)
            yield OPEN if zone.failed else OK, f"{name}: {ran}{zone.end}"
            yield "    ", ", ".join([counted(zone.entries, "entry"), *zone.facts()])


def _shipped(report: AuditReport) -> Iterator[MarkedLine]:
    if not (copy := report.shipped):
        yield _fault(report, "shipped") or _NOT_REACHED
        return
    yield OK, f"{copy.entries} entries and {copy.attestations} attestations match {copy.url}"
    yield NOTE, f"From {copy.machine}; the last of them arrived at {copy.received}"
    if not copy.whole:
        yield OPEN, f"The rest of the record, after entry {copy.entries}, has not been shipped"


def _rekor_proofs(report: AuditReport) -> Iterator[MarkedLine]:
    if report.problem and report.problem.part != "shipped":
        yield _fault(report, "rekor") or _NOT_REACHED
    elif not report.witnesses:
        yield NOTE, "No Rekor proofs found"
    for proof in report.witnesses:
        where = f"entry {proof.index} of {proof.log}"
        if proof.unchecked:
            yield OPEN, f"A proof for {where} was not checked: {proof.unchecked}"
        else:
            when = f", entered at {proof.time}" if proof.time else ""
            yield OK, f"The seal is {where}{when}; inclusion proof valid"


def print_page(
    found: Iterator[Found], limit: int | None, output: str, widths: Mapping[str, int]
) -> tuple[tuple[str, int] | None, bool]:
    """Prints up to `limit` entries. Returns the last one's run and number, and whether more follow.

    `widths` gives the first columns: `seq`, and for a search also `run` or `machine`.
    """
    if output != "json":
        names = "  ".join(name.upper().ljust(width) for name, width in widths.items())
        print(paint(f"{names}  {'TIME':<20}  {'TYPE':<10}  SUMMARY", "bold"))
    last = None
    for run_id, entry, text, zone in islice(found, limit):
        last = run_id, entry.seq
        if output == "json":
            match = {} if text is entry.summary else {"match": text}
            print_json(
                {"run": run_id, **entry._asdict(), **({"zone": zone} if zone else {}), **match}
            )
        else:
            tagged = f"[{zone}] {text}" if zone else text
            sys.stdout.write(f"{_line(run_id, entry, tagged, widths)}\n")
    return last, next(found, None) is not None


def _line(run_id: str, entry: Any, text: str, widths: Mapping[str, int]) -> str:
    seq = str(entry.seq).ljust(widths["seq"])
    about = f"{seq}  {entry.time[:19]}Z  {entry.type.capitalize().ljust(10)}"
    if width := widths.get("machine"):
        about = f"{clip(entry.machine, width):<{width}}  {about}"
    if width := widths.get("run"):
        about = f"{run_id[:width]}  {about}"
    return f"{escape_controls(about)}  {clip(plain_line(text), _LINE_WIDTH)}".rstrip()


@contextmanager
def showing_progress(doing: str, *, prints: bool = False) -> Generator[AuditProgress | None]:
    """Yields a callback that shows progress, or None if the work itself `prints` to a terminal."""
    on_terminal, drawn = sys.stderr.isatty(), False
    interval = REDRAW_SECONDS if on_terminal else LOG_SECONDS
    due = time.monotonic() + interval

    def show(done: int, total: int) -> None:
        nonlocal drawn, interval, due
        if time.monotonic() < due or not 0 <= done < total:
            return
        text = f"crenel: {doing} {100 * done // total}%"
        if on_terminal:
            drawn = True
            bar = "#" * (_BAR_WIDTH * done // total)
            print(f"\r{text} [{bar:<{_BAR_WIDTH}}]", end="", file=sys.stderr, flush=True)
        else:
            print(text, file=sys.stderr, flush=True)
            interval *= 2  # A log keeps every line, so they grow rarer.
        due = time.monotonic() + interval

    try:
        yield None if prints and sys.stdout.isatty() else show
    finally:
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
