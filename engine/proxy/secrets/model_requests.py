"""Handles the strings of a model's request that need care when a secret in them is replaced."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby

import orjson
from ahocorasick_rs import BytesAhoCorasick

from ...llm.decoder import parse
from ...llm.messages import Json, member, objects
from ...record.redaction.known_secrets import KnownSecrets, SecretMatch
from ...util.patterns import lazy_pattern

# A backslash is matched too, since the text after an escaped one is no code.
_COLOUR = lazy_pattern(rb"(\\\\)|\\u001b\[[0-9;:]{0,40}+[mK]")

_ARGUMENTS = BytesAhoCorasick([b'"arguments"'])
_THINKING, _TEXT = BytesAhoCorasick([b'"thinking"']), BytesAhoCorasick([b'"text"'])
_VALUE = lazy_pattern(rb'\s*:\s*("(?:[^"\\]++|\\.)*+")')


def without_colours(document: bytes, known: KnownSecrets) -> bytes:
    """Drops a JSON document's colour codes if they split a secret, as `grep --color` can."""
    if b"\\u001b[" not in document:
        return document
    plain = _COLOUR.sub(rb"\1", document)
    return plain if len(known.find(plain)) > len(known.find(document)) else document


def in_arguments(document: bytes, matches: Sequence[SecretMatch]) -> set[SecretMatch]:
    """Returns the matches in a tool call's arguments, which are JSON and so escaped twice."""
    escaped = [match for match in matches if b"\\" in document[match.start : match.end]]
    return {match for match, _ in _under(_ARGUMENTS, document, escaped)}


def in_signed_thinking(document: bytes, matches: Sequence[SecretMatch]) -> set[SecretMatch]:
    """Returns the matches in thinking that the model has signed. Its API refuses any change there.

    A secret gets there if the model made it up, or saw it before Crenel knew it.
    """
    key = _TEXT if b'"reasoningText"' in document else _THINKING
    if not (found := [*_under(key, document, matches)]):
        return set()
    signed = {
        _signed_thinking(block)
        for message in objects((parse(document) or {}).get("messages"))
        for block in objects(message.get("content"))
    }
    kept = {value for value in {value for _, value in found} if orjson.loads(value) in signed}
    return {match for match, value in found if value in kept}


def _signed_thinking(block: Json) -> str | None:
    """Returns the text of a block of Anthropic's or Bedrock's, if it is signed thinking."""
    if reasoning := member(member(block, "reasoningContent"), "reasoningText"):
        return str(reasoning.get("text")) if reasoning.get("signature") else None
    is_signed = block.get("type") == "thinking" and block.get("signature")
    return str(block.get("thinking")) if is_signed else None


def _under(
    key: BytesAhoCorasick, document: bytes, matches: Sequence[SecretMatch]
) -> Iterator[tuple[SecretMatch, bytes]]:
    """Yields each match that is within a string under `key`, and that string as it is written."""
    ends = [end for _, _, end in key.find_matches_as_indexes(document)] if matches else []
    for count, after in groupby(matches, lambda match: bisect(ends, match.start)):
        if count and (found := _VALUE.match(document, ends[count - 1])):
            value = found[1]
            yield from ((match, value) for match in after if match.start < found.end())
