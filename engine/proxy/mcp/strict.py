"""Reads a request to a host with `mcp` rules, and refuses one that a server might read otherwise.

Parsers differ on repeated keys, the case of keys, character sets and much else. A request passes
only if it is plainly one tool call, or plainly none, as an upload or a form is.
"""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn, cast
from urllib.parse import unquote_plus

from ...llm.decoder import VALUE_LIMIT
from ...llm.messages import Json, member
from ...policy.mcp_rules import folded, is_tool_name
from ...util.patterns import lazy_pattern
from ..http import headers
from ..http.mitm_adapter import http
from .calls import TOOLS_CALL

_JSON = lazy_pattern(rb'application/(?:[\w.-]+\+)?json(?:\s*;\s*charset=("?)utf-8\1)?\s*;?')
_FORM_TYPE = b"application/x-www-form-urlencoded"
_FORM = lazy_pattern(rb"[\w.~%+-]++=[\w.~%+*=&:/,@!-]*+")
# The types of uploads and of git's requests. Any other that is not JSON may be a protocol's own.
_UPLOAD = lazy_pattern(
    rb"(?:multipart|image|audio|video|font)/|text/(?:plain|markdown|csv)"
    rb"|application/(?:octet-stream|pdf|zip|(?:x-)?gzip|x-tar|x-git-)"
)
# How JSON may begin, in any encoding, and the method's name with any of its letters escaped.
_JSON_START = lazy_pattern(rb'[\s\0\xef\xbb\xbf\xfe\xff]*+[{\["]')
_NAMES_CALL = lazy_pattern(
    b"".join(rb"(?:\\?%c|\\u00%x)" % (letter, letter) for letter in TOOLS_CALL.encode()),
    re.IGNORECASE,
)
_IN_BASE64 = lazy_pattern(r"=\?base64\?(.*)\?=")
_ENVELOPE, _PARAMS = ("jsonrpc", "id", "method", "params"), ("name", "arguments")


class Ambiguous(Exception):
    """A request may hold a tool call that Crenel cannot see. The text completes "it ..."."""


def check_head(request: http.Request, has_body: bool) -> None:
    """Raises `Ambiguous` for a request whose body or later messages would not be read."""
    if headers.values(request, b"upgrade"):
        raise Ambiguous("asks to switch protocols, as for a WebSocket")
    if not has_body:
        return
    codings, is_upload = _words(request, b"transfer-encoding"), _is_upload(request)
    if not is_upload or len(_words(request, b"content-encoding")) > 1:
        codings += _words(request, b"content-encoding")
    if {*codings} - {b"identity", b"chunked"}:
        raise Ambiguous("has a compressed body")
    kinds = _words(request, b"content-type")
    if len(kinds) > 1 or (
        kinds and not (_JSON.fullmatch(kinds[0]) or _is_form(request) or is_upload)
    ):
        raise Ambiguous("has a body that is neither JSON in UTF-8, a form nor an upload")


def tool_call_in(request: http.Request, body: bytes | None) -> Json | None:
    """Returns the `tools/call` message that the request is, or None if it holds none."""
    if body is None:
        raise Ambiguous("has a body that is too large to read")
    document = None
    if _is_form(request) and _FORM.fullmatch(body):  # Such as OAuth's request for a token.
        text = folded(unquote_plus(body.decode()))
        if TOOLS_CALL in text or "{" in text:
            raise Ambiguous("has a form that may hold a tool call")
    elif _is_upload(request):
        if _JSON_START.match(body) or _NAMES_CALL.search(body.replace(b"\0", b"")):
            raise Ambiguous("has an upload that may hold a tool call")
    elif body and not any(map(_JSON.fullmatch, _words(request, b"content-type"))):
        raise Ambiguous("has a body whose Content-Type is not application/json")
    elif body:
        document = _parsed(body)
    if isinstance(document, list):
        if any(_method_of(each, body) == TOOLS_CALL for each in cast(list[object], document)):
            raise Ambiguous("has a tool call in a batch")
        document = None
    method = _method_of(document, body)
    _agree(request, "Mcp-Method", method)
    if method != TOOLS_CALL:
        return None
    params = member(call := cast(Json, document), "params")
    _check_keys(params, _PARAMS, body)
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str) or not is_tool_name(name):
        raise Ambiguous("calls a tool without a plain name")
    if not isinstance(arguments, dict | None):
        raise Ambiguous("has arguments that are not an object")
    _agree(request, "Mcp-Name", name)
    _check_mirrored_arguments(request, member(params, "arguments"))
    return call


def _words(request: http.Request, name: bytes) -> list[bytes]:
    return [value.strip().lower() for value in headers.values(request, name)]


def _is_form(request: http.Request) -> bool:
    kinds = _words(request, b"content-type")
    return [kind.partition(b";")[0].strip() for kind in kinds] == [_FORM_TYPE]


def _is_upload(request: http.Request) -> bool:
    return any(map(_UPLOAD.match, _words(request, b"content-type")))


def _parsed(body: bytes) -> object:
    def unique(pairs: list[tuple[str, Any]]) -> Json:
        if len(found := dict(pairs)) < len(pairs):
            raise Ambiguous("has a key twice in one object")
        return found

    def constant(name: str) -> NoReturn:
        raise ValueError(name)

    if sum(map(body.count, (b",", b"[", b"{"))) > VALUE_LIMIT:
        raise Ambiguous("has a body that is too large to read")
    try:
        document = json.loads(body.decode(), object_pairs_hook=unique, parse_constant=constant)
    except (ValueError, RecursionError):
        raise Ambiguous("has a body that is not one JSON document in UTF-8") from None
    if not isinstance(document, dict | list):
        raise Ambiguous("has a body that is neither an object nor an array")
    return cast(object, document)


def _method_of(message: object, body: bytes) -> str | None:
    """Returns the method of a JSON-RPC message, or None for any other value."""
    if isinstance(message, list):
        raise Ambiguous("has a batch within a batch")
    fields = cast(Json, message) if isinstance(message, dict) else {}
    if "method" not in map(_as_read, fields):
        return None
    _check_keys(fields, _ENVELOPE, body)
    method = fields["method"]
    if not isinstance(method, str) or (_as_read(method) == TOOLS_CALL != method):
        raise Ambiguous("names its method in an unusual way")
    return method


def _as_read(word: str) -> str:
    """Returns a key or method as the most lenient parser has it. One in C stops at a NUL."""
    return folded(word.partition("\0")[0])


def _check_keys(fields: Json, known: tuple[str, ...], body: bytes) -> None:
    for key in fields:
        if (plain := _as_read(key)) in known and (key != plain or f'"{key}"'.encode() not in body):
            raise Ambiguous(f"spells the key {plain} in an unusual way")


def _mirrors(request: http.Request) -> Iterator[tuple[str, str | None]]:
    """Yields each `Mcp-` header's name in lower case, and its value if that can be decoded."""
    for name, value in request.data.headers.fields:
        if (key := name.decode("latin-1").lower().replace("_", "-")).startswith("mcp-"):
            text = None
            with suppress(ValueError):
                found = _IN_BASE64.fullmatch(given := value.decode().strip())
                text = base64.b64decode(found[1], validate=True).decode() if found else given
            yield key, text


def _agree(request: http.Request, header: str, in_body: str | None) -> None:
    claims = [value for name, value in _mirrors(request) if name == header.lower()]
    if claims and (in_body is None or claims != [in_body]):
        raise Ambiguous(f"has an {header} header that disagrees with its body")


def _check_mirrored_arguments(request: http.Request, arguments: Json) -> None:
    """Only the tool's schema says which argument a header mirrors, so any will do."""
    claims = [value for name, value in _mirrors(request) if name.startswith("mcp-param-")]
    if claims and not {*_as_headers(arguments)}.issuperset(claims):
        raise Ambiguous("has an Mcp-Param header that disagrees with its body")


def _as_headers(arguments: Json) -> Iterator[str]:
    for value in arguments.values():
        if isinstance(value, dict):
            yield from _as_headers(cast(Json, value))
        elif isinstance(value, str):
            yield value
        elif isinstance(value, int | float):
            yield from (text := json.dumps(value), text.removesuffix(".0"))
