"""Writes a run's HTTP requests as a HAR 1.2 file, in flat memory."""

from collections import Counter
from http.client import responses
from importlib.metadata import version
from pathlib import Path
from string import punctuation
from typing import Any
from urllib.parse import parse_qsl, quote

import orjson
from mitmproxy.net.http.url import parse as parse_url

from ..audit.output_file import open_output
from ..record.reader import read
from ..record.runs import Run
from ..record.schema import BINARY_BODY, BODY_LIMIT, DAMAGE, NETWORK, NetworkEntry

type HarObject = dict[str, Any]

# Bodies are stored decoded. A reader that meets a coding which it does not know gives up.
_KNOWN_CODINGS = ("identity", "gzip", "deflate", "br", "zstd")
_ZONE_FIELDS = {"_zone": "zone", "_toZone": "to_zone"}


def write_har(run: Run, target: Path) -> Counter[str]:
    """Writes the file. Counts `requests` written, and `raw`, `malformed` and `damaged` left out."""
    counts = Counter[str]()
    about = {
        "version": "1.2",
        "creator": {"name": "Crenel", "version": version("crenel")},
        "comment": f"run_{run.id}. Secrets are redacted, and bodies cut at {BODY_LIMIT} bytes.",
    }
    with open_output(target) as file:
        file.write(b'{"log":%b,"entries":[' % orjson.dumps(about)[:-1])
        for block in read(run, NETWORK):
            for line in block.split(b"\n")[:-1]:
                kind, entry = _convert(line)
                if entry:
                    file.write((b",\n" if counts[kind] else b"\n") + entry)
                counts[kind] += 1
        file.write(b"\n]}}\n")
    return counts


def _convert(line: bytes) -> tuple[str, bytes]:
    try:
        stored: NetworkEntry = orjson.loads(line)
        if stored["url"].startswith("tcp://"):
            return "raw", b""
        stored["url"] = quote(stored["url"], safe=punctuation)
        if not _is_loadable(stored["url"]):
            return "malformed", b""
        return "requests", orjson.dumps(_entry(stored))
    except DAMAGE:
        return "damaged", b""


def _is_loadable(url: str) -> bool:
    """Returns whether a HAR reader can parse the URL. One bad URL would fail the whole file."""
    try:
        return url.startswith(("http://", "https://")) and bool(parse_url(url))
    except ValueError:
        return False


def _entry(stored: NetworkEntry) -> HarObject:
    total = stored["duration_ms"]
    held = min(stored["decision_trace"].get("held_ms", 0), total)
    return {
        "startedDateTime": stored["timestamp"],
        "time": total,
        "request": _request(stored),
        "response": _response(stored),
        "cache": {},
        "timings": {"blocked": held, "send": 0, "wait": round(total - held, 1), "receive": 0},
        "_decision": stored["decision"],
        "_decisionTrace": stored["decision_trace"],
        "_spanId": stored["span_id"],
        **{name: stored.get(key) for name, key in _ZONE_FIELDS.items() if key in stored},
    }


def _request(stored: NetworkEntry) -> HarObject:
    headers = stored["request_headers"]
    query = parse_qsl(stored["url"].partition("?")[2], keep_blank_values=True)
    request = {
        "method": stored["method"],
        "url": stored["url"],
        **_message(stored, headers, stored["request_size"]),
        "queryString": [{"name": name, "value": value} for name, value in query],
    }
    if stored["request_size"]:
        cut = stored["request_body_truncated"]
        request["postData"] = _body(headers, stored["request_body"], stored["request_size"], cut)
    return request


def _response(stored: NetworkEntry) -> HarObject:
    """Builds the HAR response. Status 0 is how browsers write a request that got none."""
    headers, status = stored["response_headers"], stored["status"] or 0
    cut, size = stored["response_body_truncated"], stored["response_size"]
    content = _body(headers, stored["response_body"], size, cut)
    return {
        "status": status,
        "statusText": responses.get(status, ""),
        **_message(stored, headers, size),
        "content": {"size": size if cut else len(content["text"].encode()), **content},
        "redirectURL": _header(headers, "location"),
        **({"_error": stored["error"]} if stored["error"] else {}),
    }


def _message(stored: NetworkEntry, headers: dict[str, str], size: int) -> HarObject:
    """Builds the fields common to request and response. The record keeps no cookie's value."""
    return {
        "httpVersion": "HTTP/2" if stored["protocol"] == "HTTP/2" else "HTTP/1.1",
        "cookies": [],
        "headers": [_field(name, value) for name, value in headers.items()],
        "headersSize": -1,
        "bodySize": size,
    }


def _field(name: str, value: str) -> HarObject:
    if name.lower() == "content-encoding" and value.lower() not in _KNOWN_CODINGS:
        name = f"X-Original-{name}"
    return {"name": name, "value": value}


def _body(headers: dict[str, str], text: str, size: int, cut: bool) -> HarObject:
    body = {"mimeType": _header(headers, "content-type"), "text": text}
    if cut and text == BINARY_BODY.format(size):
        return body | {"text": "", "comment": "The body is binary, and was not recorded."}
    return body | {"comment": "Only the start of the body was recorded."} if cut else body


def _header(headers: dict[str, str], wanted: str) -> str:
    return next((value for name, value in headers.items() if name.lower() == wanted), "")
