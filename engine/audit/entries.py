"""Reads a run's chain entries for browsing: pages by keyset, and one entry in full.

Nothing here verifies the chain. All text may come from a sandbox or a forger. A database that
cannot be read raises CrenelError.
"""

from bisect import bisect_right
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from ..model.zones import MAIN
from ..record import conversation
from ..record.chain import format
from ..record.chain.format import Attestation, ChainEntry
from ..record.schema import CONVERSATION, DAMAGE, EVENTS, LOGS, NETWORK, TRACES
from ..record.text_formats import span_label
from ..util.errors import CrenelError
from .checker import AuditProgress, check_bytes, check_hash
from .report import DamagedRecord
from .stored_run import FIRST, LAST, StoredRun, open_run
from .zones import FIRST_EVENT, zone_in

END = LAST
"""As `before`, asks for the newest page."""

# Entries between two calls of a progress callback, which counts entries here.
_PROGRESS_ENTRIES = 64
# Characters that are shown before and after the words that were found in a message.
_BEFORE, _AFTER = 40, 120
_TEXT_OF: dict[str, Callable[[Any], str]] = {
    LOGS: lambda row: row["line"],
    NETWORK: lambda row: row["url"],
    EVENTS: lambda row: row["msg"],
    TRACES: span_label,
}


@dataclass(frozen=True)
class Filter:
    types: tuple[str, ...] = ()
    """Any of `format.TYPES`; none means all."""
    text: str = ""
    """Sought, in any case, in summaries, hosts, output, URLs, events, spans and messages."""
    host: str = ""
    """A normalised name, in which `*` stands for anything."""
    since: str = ""
    until: str = ""
    """Times as `clock.timestamp` gives them. `since` is included and `until` is not."""
    zone: str = ""
    """What says no zone counts as `main`'s."""


EVERYTHING = Filter()


class EntryMatch(NamedTuple):
    entry: ChainEntry
    text: str
    """The entry's summary, or else the covered line that holds the text."""
    zone: str
    """It is empty if the entry says none."""


@dataclass(frozen=True)
class Detail:
    entry: ChainEntry
    payload: bytes
    """The covered lines as they are now."""
    previous: str
    """The hash that the entry links to."""
    attestation: Attestation | None
    """The first that covers the entry; None until one does."""
    problem: str | None
    """Set if the entry does not match its own hash, or the payload its digest."""


def page(
    folder: Path,
    wanted: Filter = EVERYTHING,
    *,
    after: int | None = None,
    before: int | None = None,
    limit: int = 200,
) -> list[ChainEntry]:
    """Returns the last `limit` entries before `before` if given, else the first; oldest first."""
    backwards = before is not None
    with closing(scan(folder, wanted, after=after, before=before, backwards=backwards)) as found:
        return sorted(each.entry for each in islice(found, limit))


def scan(
    folder: Path,
    wanted: Filter = EVERYTHING,
    *,
    after: int | None = None,
    before: int | None = None,
    backwards: bool = False,
    progress: AuditProgress | None = None,
) -> Generator[EntryMatch]:
    """Yields each wanted entry."""
    first, last = FIRST if after is None else after + 1, LAST if before is None else before - 1
    where, values = _conditions(wanted)
    text = wanted.text.encode(errors="replace").decode().casefold()
    with open_run(folder) as run:
        rows = run.entries(first, last, backwards=backwards, where=where, values=values)
        has_zones = any(_zone(run, entry) for entry in run.entries(FIRST_EVENT, FIRST_EVENT))
        for entry in rows if has_zones or wanted.zone in ("", MAIN) else ():
            if (line := _match(run, entry, text) if text else entry.summary) is not None:
                zone = _zone(run, entry) if has_zones else ""
                if wanted.zone in ("", zone or MAIN):
                    yield EntryMatch(entry, line, zone)
            if progress and entry.seq % _PROGRESS_ENTRIES == 0:
                progress(entry.seq, run.last_seq)


def count(folder: Path) -> int:
    """Returns the last sequence number, at the same cost for any size of run."""
    with open_run(folder) as run:
        return run.last_seq


def detail(folder: Path, seq: int) -> Detail:
    with open_run(folder) as run:
        entry = next(run.entries(seq, seq), None)
        if entry is None:
            raise CrenelError(f"the run has no entry {seq}; its last is {run.last_seq}")
        previous = run.hash_of(seq - 1)
        payload, problem = _checked_payload(run, entry, previous)
        attestation = next(run.attestations(min_seq=seq), None)
        return Detail(entry, payload, previous, attestation, problem)


def _zone(run: StoredRun, entry: ChainEntry) -> str:
    try:
        return zone_in(entry, run.read(entry))
    except DamagedRecord:  # The entry can be listed without its file.
        return ""


def _conditions(wanted: Filter) -> tuple[str, list[str]]:
    given = {"host GLOB ?": wanted.host, "time >= ?": wanted.since, "time < ?": wanted.until}
    conditions = [condition for condition, value in given.items() if value]
    if wanted.types:
        conditions.append(f"type IN ({','.join('?' * len(wanted.types))})")
    return " AND ".join(conditions) or "1", [*filter(None, given.values()), *wanted.types]


def _match(run: StoredRun, entry: ChainEntry, text: str) -> str | None:
    if entry.file == CONVERSATION:
        return _said(run.read(entry), text)
    if text in entry.summary.casefold() or text in entry.host:
        return entry.summary
    if entry.file not in _TEXT_OF:
        return None
    payload = run.read(entry).decode(errors="replace")
    for row in payload.split("\n") if _may_hold(payload, text) else ():
        with suppress(*DAMAGE, LookupError):
            if text in (line := _TEXT_OF[entry.file](orjson.loads(row))).casefold():
                return entry.summary if entry.file == NETWORK else line
    return None


def _may_hold(payload: str, text: str) -> bool:
    """Returns whether stored lines hold the text's longest word, and so are worth parsing."""
    return _stored_word(text) in payload.casefold()


@lru_cache(1)
def _stored_word(text: str) -> str:
    return orjson.dumps(max(text.split(), key=len, default="")).decode()[1:-1]


def _said(payload: bytes, text: str) -> str | None:
    """Returns who said the text, and the words around it. Any white space matches any other."""
    if not _may_hold(payload.decode(errors="replace"), text):
        return None
    wanted = " ".join(text.split())
    for message in conversation.parse(payload):
        for part in message["parts"]:
            said = " ".join(" ".join(conversation.texts_of(part)).split())
            if (at := said.casefold().find(wanted)) >= 0:
                kind = message["role"] if part["type"] == "text" else part["type"].replace("_", " ")
                return f"{kind}: {_around(said, at, len(wanted))}"
    return None


def _around(said: str, at: int, size: int) -> str:
    """Cuts out a match. `at` is its place once the case is folded, which lengthens some letters."""
    if not said.isascii():
        at = bisect_right([*accumulate(len(letter.casefold()) for letter in said[:at])], at)
    start, end = max(0, at - _BEFORE), at + size + _AFTER
    if start:
        start = said.find(" ", start, at) + 1 or start
    return "…" * (start > 0) + said[start:end] + "…" * (end < len(said))


def _checked_payload(run: StoredRun, entry: ChainEntry, previous: str) -> tuple[bytes, str | None]:
    salt, payload = run.header.salt, b""
    try:
        payload = run.read(entry)
        check_hash(entry, previous, format.digest(salt, entry.summary.encode()))
        check_bytes(entry, payload, salt)
    except DamagedRecord as damage:
        return payload, str(damage)
    return payload, None
