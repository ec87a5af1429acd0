"""Finds the requests that began in a run whose record broke off before they ended."""

import re
from contextlib import suppress

import orjson

from .reader import Query, read
from .runs import Run
from .schema import DAMAGE, NETWORK, TRACES, InFlight

_REQUESTS = Query(b'"name":"network/request"')
_SPAN_ID = re.compile(rb'"span_id":"(\w+)"')


def broke_off(run: Run) -> bool:
    """Returns whether the record stopped before the run's end: in a crash, or on a full disk."""
    return run.state == "crashed" or "record_failure" in run.metadata


def unfinished_requests(run: Run) -> list[InFlight]:
    """Returns the requests that have a span but no entry. A whole record has none."""
    if not (broke_off(run) and (run.folder / TRACES).exists() and (run.folder / NETWORK).exists()):
        return []
    begun: dict[str, InFlight] = {}
    for block in read(run, TRACES, _REQUESTS):
        for line in block.split(b"\n")[:-1]:
            with suppress(*DAMAGE):
                span = orjson.loads(line)
                if span["end"]:
                    begun.pop(span["span_id"], None)
                else:
                    begun[span["span_id"]] = InFlight(
                        span_id=span["span_id"],
                        timestamp=str(span["start"]),
                        method=str(span["attributes"]["method"]),
                        url=str(span["attributes"]["url"]),
                        status=None,
                    )
                    if "zone" in span:
                        begun[span["span_id"]]["zone"] = str(span["zone"])
    # An entry is written just before its span's end, and a crash can come between the two.
    for block in read(run, NETWORK) if begun else ():
        for span_id in _SPAN_ID.findall(block):
            begun.pop(span_id.decode(), None)
    return list(begun.values())
