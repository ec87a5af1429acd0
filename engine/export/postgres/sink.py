"""Appends a run to the table, each row exactly once.

The table itself is the position that counts. Each batch is one transaction, which takes the
run's lock and checks that the table still ends where the batch begins. So it does not matter
whether a commit's answer is lost, the server is restored, or two machines ship the same run.
"""

from collections.abc import Generator
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import errors, sql

from ...audit.stored_run import open_run
from ...record.runs import Run
from ...util.errors import CrenelError
from ...util.text import counted
from ..batches import Batch, batches
from ..target import ExportTarget, Position
from . import rows, schema
from .server import Server, TupleCursor, connect

_COPY = sql.SQL("COPY audit_log ({}) FROM STDIN")
_LAST_ENTRY = """SELECT seq, hash FROM audit_log WHERE run = %s AND attestation = 0
    ORDER BY seq DESC LIMIT 1"""
_LAST_ATTESTATION = """SELECT attestation, signature FROM audit_log
    WHERE run = %s AND attestation > 0 ORDER BY attestation DESC LIMIT 1"""


class ShippedEnd(NamedTuple):
    """The last entry and attestation that the table has of a run."""

    seq: int
    hash: str
    number: int
    signature: str


@contextmanager
def open_sink(target: ExportTarget) -> Generator["PostgresSink"]:
    with connect(target.url) as server:
        schema.prepare(server)
        yield PostgresSink(server, target.machine)


class PostgresSink:
    def __init__(self, server: Server, machine: str) -> None:
        self._server, self._machine = server, machine

    def ship(self, run: Run, position: Position) -> str:
        if run.zones:
            self._need_zone_column()
        files = rows.ZONED_FILES if run.zones else rows.FILES
        entries = attestations = 0
        overtaken = True
        while overtaken:
            overtaken, (seq, number) = False, self._resume(run)
            position.entries = seq
            position.save()
            for batch in batches(run.folder, files, seq, number):
                if overtaken := not self._append(run, batch, seq, number):
                    break
                seq, number = batch.seq, batch.number
                position.entries = seq
                position.save()
                entries += len(batch.entries)
                attestations += len(batch.attestations)
        return f"{counted(entries, 'entry')} and {counted(attestations, 'attestation')}"

    def tidy(self) -> None:
        schema.prune(self._server)

    def _need_zone_column(self) -> None:
        """Refuses a run with zones while the table cannot hold them: no row is mended later."""
        with self._server.transaction() as cursor:
            has_column = schema.has_zones(cursor)
        if not has_column:
            raise CrenelError(
                f"it has zones, and the audit_log of {self._server.shown} has no column for them. "
                "Have the table's owner run `ALTER TABLE audit_log ADD COLUMN zone text`"
            )

    def _resume(self, run: Run) -> tuple[int, int]:
        """Returns the table's last entry and attestation, which must match the local record.

        A hash commits to every entry before it, so the last ones stand for the whole.
        """
        with self._server.transaction() as cursor:
            end = _end(cursor, run.id)
        with open_run(run.folder) as stored:
            if stored.header.id != run.id:
                raise CrenelError("its folder holds the record of another run")
            signed = next(stored.attestations(end.number), None)
            same = not end.seq or stored.hash_of(end.seq) == end.hash
        if not same or (end.number and (not signed or signed.signature != end.signature)):
            raise CrenelError(
                f"it is not the record that {self._server.shown} holds, which stays as it is. "
                f"See `crenel audit {run.short_id} --postgres URL`"
            )
        return end.seq, end.number

    def _append(self, run: Run, batch: Batch, seq: int, number: int) -> bool:
        """Adds a batch, or returns False if the table no longer ends at `seq` and `number`."""
        columns = rows.ZONED_COLUMNS if run.zones else rows.COLUMNS
        prepared = [row[: len(columns)] for row in rows.rows(run.id, self._machine, batch)]
        names = sql.SQL(", ").join(map(sql.Identifier, columns))
        try:
            with self._server.transaction() as cursor:
                end = _end(cursor, run.id)
                if (end.seq, end.number) != (seq, number):
                    return False
                with cursor.copy(_COPY.format(names)) as copy:
                    for row in prepared:
                        copy.write_row(row)
        except errors.DataError as error:
            raise CrenelError(f"the server refused a row: {error.diag.message_primary}") from None
        return True


def _end(cursor: TupleCursor, run_id: str) -> ShippedEnd:
    """Returns where the table's copy ends, and locks the run until the transaction ends."""
    schema.lock(cursor, run_id)
    entry = cursor.execute(_LAST_ENTRY, [run_id]).fetchone() or (0, "")
    attestation = cursor.execute(_LAST_ATTESTATION, [run_id]).fetchone() or (0, "")
    return ShippedEnd._make(entry + attestation)
