"""Searches all machines' entries, newest first, by keyset: a late page costs the same."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, LiteralString

from psycopg.rows import namedtuple_row

from ...audit.entries import Filter
from ...util.errors import CrenelError
from .schema import has_zones
from .server import Server

type Row = Any
"""A named tuple with the columns of `_SELECT`."""

# Rows to a query.
PAGE = 1000

_SELECT = """SELECT run, seq, machine,
    to_char("timestamp" AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') AS time,
    type, coalesce(host, '') AS host, summary, action, input_summary, output_summary, error, hash,
    zone FROM audit_log WHERE attestation = 0"""
# Stands in for a table of an earlier release, which only its owner can give the column.
_WITHOUT_ZONES = "WITH audit_log AS NOT MATERIALIZED (SELECT *, NULL::text AS zone FROM audit_log) "
_TEXT = "concat_ws(E'\\n', summary, host, input_summary, output_summary, error)"
_BEFORE = """("timestamp", run, seq) < (%(time)s::timestamptz, %(id)s, %(seq)s)"""
_ORDER = """ORDER BY "timestamp" DESC, run DESC, seq DESC LIMIT %(limit)s"""
# The least run that is not below a prefix, and the next one: two look-ups in the primary key.
_NEXT_RUN = "SELECT min(run) FROM audit_log WHERE run > %s"


@dataclass(frozen=True)
class SearchQuery:
    wanted: Filter
    run: str = ""
    """An id, or the start of one."""
    machine: str = ""


def search(
    server: Server, query: SearchQuery, after: tuple[str, int] | None, limit: int
) -> Iterator[Row]:
    """Yields at most `limit` rows, from the one that follows the entry `after`."""
    run_id = query.run and _whole_id(server, query.run)
    conditions, values = _conditions(query, run_id)
    last = after and _row(server, *after)
    while limit > 0:
        where = " AND ".join([_SELECT, *conditions, *([_BEFORE] if last else [])])
        place = {"time": last.time, "id": last.run, "seq": last.seq} if last else {}
        page = _fetch(server, f"{where} {_ORDER}", values | place | {"limit": min(limit, PAGE)})
        yield from page
        if len(page) < PAGE:
            return
        last, limit = page[-1], limit - PAGE


def _conditions(query: SearchQuery, run_id: str) -> tuple[list[LiteralString], dict[str, object]]:
    wanted = query.wanted
    one_type, pattern = len(wanted.types) == 1, "*" in wanted.host
    given: dict[str, tuple[LiteralString, object]] = {
        "run": ("run = %(run)s", run_id),
        "machine": ("machine = %(machine)s", _storable(query.machine)),
        # Only a plain equality lets an index give its rows in order of time.
        "type": ("type = %(type)s", one_type and wanted.types[0]),
        "types": ("type = ANY (%(types)s)", not one_type and list(wanted.types)),
        "host": ("host = %(host)s", not pattern and wanted.host),
        "hosts": ("host LIKE %(hosts)s", pattern and _literal(wanted.host).replace("*", "%")),
        "since": ('"timestamp" >= %(since)s::timestamptz', wanted.since),
        "until": ('"timestamp" < %(until)s::timestamptz', wanted.until),
        "zone": ("coalesce(zone, 'main') = %(zone)s", _storable(wanted.zone)),
        "text": (f"{_TEXT} ILIKE %(text)s", wanted.text and f"%{_literal(wanted.text)}%"),
    }
    conditions: list[LiteralString] = [condition for condition, value in given.values() if value]
    return conditions, {name: value for name, (_, value) in given.items() if value}


def _whole_id(server: Server, prefix: str) -> str:
    with server.transaction() as cursor:
        [(first,)] = cursor.execute(_NEXT_RUN.replace(">", ">="), [prefix])
        [(second,)] = cursor.execute(_NEXT_RUN, [first])
    if not (first or "").startswith(prefix):
        raise CrenelError(
            f"{server.shown} holds no run {prefix}. It was not shipped, or has expired"
        )
    if (second or "").startswith(prefix):
        raise CrenelError(f"{prefix} matches several runs, such as {first} and {second}. Give more")
    return first


def _row(server: Server, prefix: str, seq: int) -> Row:
    place = {"id": _whole_id(server, prefix), "seq": seq}
    for row in _fetch(server, f"{_SELECT} AND run = %(id)s AND seq = %(seq)s", place):
        return row
    raise CrenelError(f"run {prefix} has no entry {seq} there. Search again without --after")


def _fetch(server: Server, statement: LiteralString, values: dict[str, Any]) -> list[Row]:
    with server.transaction() as cursor:
        if not has_zones(cursor):
            statement = _WITHOUT_ZONES + statement
        named = cursor.connection.cursor(row_factory=namedtuple_row)
        return named.execute(statement, values).fetchall()


def _literal(text: str) -> str:
    """Escapes `text` as a LIKE pattern that matches only itself."""
    return re.sub(r"[\\%_]", r"\\\g<0>", _storable(text))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
