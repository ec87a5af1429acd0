"""Tells which zone a chain entry is of, and sums up each zone from the verified entries.

The lines of one entry are all of one zone. Any of them may have been forged by the signer.
"""

from contextlib import suppress
from typing import Any

import orjson

from ..record import events
from ..record.chain.format import ChainEntry
from ..record.schema import DAMAGE, EVENTS, JSONL_FILES, LOGS, METADATA, NETWORK
from ..record.text_formats import command_line, is_blocked
from .report import AuditReport, ZoneAccount

FIRST_EVENT = 2
"""The number of the entry for `run.started`, which has a zone exactly if the run has zones."""
# Far more than a run can have. It bounds the memory that a forged record takes.
_MOST_ZONES = 256


def zone_in(entry: ChainEntry, data: bytes) -> str:
    """Returns the zone that an entry's lines say. It is empty if they say none."""
    return str(_first_line(entry, data).get("zone", ""))


def account_for(report: AuditReport, entry: ChainEntry, data: bytes | None) -> None:
    """Adds a verified entry to its zone's account. `data` is None if a bundle leaves it out."""
    with suppress(*DAMAGE):
        if data and entry.file == METADATA:  # All that a bundle of hashes tells of zones.
            for name in orjson.loads(data).get("zones", ()):
                _account(report, str(name))
        elif data and (report.zones or entry.seq == FIRST_EVENT):
            line = _first_line(entry, data)
            if "zone" in line:
                _add(_account(report, str(line["zone"])), entry, line, report.running)


def _first_line(entry: ChainEntry, data: bytes) -> dict[str, Any]:
    with suppress(*DAMAGE):
        if entry.file in JSONL_FILES:
            return {**orjson.loads(data[: data.index(b"\n")])}
    return {}


def _account(report: AuditReport, name: str) -> ZoneAccount:
    if name not in report.zones and len(report.zones) < _MOST_ZONES:
        report.zones[name] = ZoneAccount()
    return report.zones.get(name) or ZoneAccount()


def _add(account: ZoneAccount, entry: ChainEntry, line: dict[str, Any], running: bool) -> None:
    account.entries += 1
    if entry.file == LOGS:
        account.lines += entry.lines
    elif entry.file == NETWORK:
        account.requests += 1
        account.blocked += is_blocked(line)
    elif entry.file == EVENTS:
        _add_event(account, line, running)


def _add_event(account: ZoneAccount, event: dict[str, Any], running: bool) -> None:
    data = event["data"]
    match event["event"]:
        case events.ZoneStarted.NAME:
            account.command = command_line(data["argv"])
            account.place = str(data["image"] or data["backend"])
            account.grants = [*map(str, data["grants"])]
            account.end = "still running" if running else "no end is recorded"
        case events.ZoneFailed.NAME:
            account.end, account.failed = "did not start", True
        case events.ZoneExited.NAME if not account.failed:
            code, stopped = data["exit_code"], data["stopped"]
            how = "was killed" if code is None else f"exited {code:d}"
            account.failed = event["level"] == "error"
            account.end = "stopped with the run" if stopped else "died: " * account.failed + how
        case events.ZoneConnected.NAME if len(account.reached) < _MOST_ZONES:
            account.reached.append(f"{data['to_zone']}:{data['port']}")
        case _:
            pass
