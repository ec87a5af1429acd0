"""Compares a run with its shipped copy, which shows changes even by the signing key's owner."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...audit.report import AuditReport, DamagedRecord, ShippedCopy
from ...audit.stored_run import open_run
from ...util.clock import timestamp
from ...util.errors import CrenelError
from ...util.text import escape_controls
from .server import Server

# Rows to a query: about a megabyte.
PAGE = 10_000

_ROWS = """SELECT attestation, seq, coalesce(signature, hash) FROM audit_log
    WHERE run = %s AND (attestation, seq) > (%s, %s) ORDER BY attestation, seq LIMIT %s"""
_LAST_RECEIVED = """SELECT min(machine), extract(epoch FROM max(received))::float8
    FROM audit_log WHERE run = %s"""


def compare(server: Server, folder: Path, report: AuditReport) -> None:
    """Adds what it finds to the report of a run that verified. Raises if there is no copy."""
    with server.transaction() as cursor:
        [(machine, received)] = cursor.execute(_LAST_RECEIVED, [report.run_id])
    if received is None:
        raise CrenelError(
            f"{server.shown} holds nothing of run {report.run_id[:8]}, so nothing was compared. "
            "It was never shipped there, or has expired"
        )
    entries = attestations = 0
    try:
        for page in _pages(server, report.run_id):
            # Opened after the page is read, so that a running run is never behind its copy.
            with open_run(folder) as run:
                shipped = ((seq, hash) for number, seq, hash in page if not number)
                local = (entry.hash for entry in run.entries(entries + 1))
                entries = _same("entry", shipped, local, entries)
                shipped = ((number, signature) for number, _, signature in page if number)
                local = (each.signature for each in run.attestations(attestations + 1))
                attestations = _same("attestation", shipped, local, attestations)
    except DamagedRecord as damage:
        report.problem = damage
        return
    whole = entries >= report.entries and attestations >= report.attestations
    report.shipped = ShippedCopy(
        server.shown, escape_controls(machine), entries, attestations, whole, timestamp(received)
    )


def _pages(server: Server, run_id: str) -> Iterator[list[tuple[Any, ...]]]:
    after = (-1, 0)
    while True:
        with server.transaction() as cursor:
            page = cursor.execute(_ROWS, [run_id, *after, PAGE]).fetchall()
        if not page:
            return
        yield page
        after = page[-1][:2]


def _same(name: str, shipped: Iterator[tuple[int, str]], local: Iterator[str], done: int) -> int:
    """Compares shipped values with local ones, and returns how many have matched so far."""
    for number, value in shipped:
        done += 1
        ours, seq = next(local, None), done if name == "entry" else None
        if number != done:
            raise DamagedRecord("shipped", f"{name} {done} was removed from the shipped copy", seq)
        if ours is None:
            raise DamagedRecord(
                "shipped", f"{name} {done} was shipped, and has since been cut off", seq
            )
        if ours != value:
            raise DamagedRecord("shipped", f"{name} {done} is not the one that was shipped", seq)
    return done
