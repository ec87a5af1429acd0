"""Lays out the start of a request's body for a person to read. The body may be cut anywhere."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from ..record.exchange import is_binary
from ..record.schema import BINARY_BODY
from ..util.patterns import lazy_pattern

# Deeper JSON is indented no further, so that a few bytes cannot fill the screen with spaces.
DEPTH_LIMIT = 16

_JSON_TOKEN = lazy_pattern(
    r'"(?:[^"\\]|\\.)*+"?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+', re.DOTALL
)
_JSON_START = lazy_pattern(r'\s*(?:\[\s*)*\{\s*"')
_FORM = lazy_pattern(r"[^\s=&]+=[^\s&]*(?:&[^\s&]*)*")
_BOUNDARY = lazy_pattern(r'boundary=(?:"([^"]+)"|([^\s;]+))', re.IGNORECASE)
# A pkt-line's length, the old and new object ids, and the ref.
_REF_UPDATE = lazy_pattern(rb"[0-9a-f]{4}([0-9a-f]{40,64}) ([0-9a-f]{40,64}) ([^\0\n]*)")
_SHORT_ID = 10


def laid_out(body: bytes, content_type: str, size: int) -> list[str]:
    """Returns the body's lines, not yet escaped. `size` is that of the whole body."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type.startswith("multipart/") and (found := _BOUNDARY.search(content_type)):
        return list(_multipart(body, (found[1] or found[2]).encode()))
    if media_type == "application/x-git-receive-pack-request" and (refs := list(_pushed(body))):
        return [*refs, BINARY_BODY.format(size)]
    if is_binary(body):
        return [BINARY_BODY.format(size)]
    text = body.decode(errors="replace")
    if _JSON_START.match(text) or (media_type.endswith("json") and text.lstrip().startswith("[")):
        return _indented(text)
    if media_type == "application/x-www-form-urlencoded" and _FORM.fullmatch(text):
        return [unquote_plus(field.replace("=", " = ", 1)) for field in text.split("&")]
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _indented(text: str) -> list[str]:
    """Indents JSON without parsing it, which would hide a repeated key and fail at the cut."""
    lines, depth = [""], 0
    for token in _JSON_TOKEN.findall(text):
        if token in ("}", "]"):
            depth = max(0, depth - 1)
            lines.append("")
        elif not depth and lines[-1]:  # The next of several documents.
            lines.append("")
        before = lines[-1] or "  " * min(depth, DEPTH_LIMIT)
        is_spaced = token not in (",", ":") and lines[-1]
        lines[-1] = f"{before} {token}" if is_spaced else before + token
        if token in ("{", "[", ","):
            depth += token != ","
            lines.append("")
    return [line for line in lines if line]


def _multipart(body: bytes, boundary: bytes) -> Iterator[str]:
    preamble, *parts = (b"\r\n" + body).split(b"\r\n--" + boundary)
    yield from laid_out(preamble[2:], "", len(preamble))
    for number, part in enumerate(parts, 1):
        if part.startswith(b"--"):
            yield from laid_out(part[2:].strip(), "", len(part))
            continue
        head, _, content = part.partition(b"\r\n\r\n")
        yield f"Part {number}"
        yield from (f"  {line}" for line in head.decode(errors="replace").split("\r\n") if line)
        is_cut = number == len(parts) and is_binary(content)
        lines = ["[binary]"] if is_cut else laid_out(content, "", len(content))
        yield from (f"    {line}" for line in lines)


def _pushed(body: bytes) -> Iterator[str]:
    """Yields what a git push does to each ref."""
    at = 0
    while re.fullmatch(rb"[0-9a-f]{4}", body[at : at + 4]) and (
        length := int(body[at : at + 4], 16)
    ):
        if update := _REF_UPDATE.match(body, at, at + length):
            old, new, ref = (part.decode(errors="replace") for part in update.groups())
            if not new.strip("0"):
                yield f"delete {ref}, which is at {old[:_SHORT_ID]}"
            elif not old.strip("0"):
                yield f"create {ref} at {new[:_SHORT_ID]}"
            else:
                yield f"update {ref} from {old[:_SHORT_ID]} to {new[:_SHORT_ID]}"
        at += length
