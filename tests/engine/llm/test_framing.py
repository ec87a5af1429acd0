"""Bytes to JSON messages, however they are cut, compressed or framed."""

import gzip
import json
import tracemalloc
import zlib

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wsproto.extensions import PerMessageDeflate
from wsproto.frame_protocol import FrameProtocol

from crenel.engine.llm.bodies import BodyDecoder, BodySplitter
from crenel.engine.llm.decoder import TooLarge, parse
from crenel.engine.llm.framing import (
    HELD_LIMIT,
    MESSAGE_LIMIT,
    Budget,
    WebSocketDecoder,
)
from crenel.engine.util.decompress import zstd
from support.model_apis import bedrock
from support.model_server import json_array, json_line, sse

MESSAGES = [{"n": number, "text": "déjà vu\u2028 " * number * 9} for number in range(5)]
CODINGS = {
    b"": bytes,
    b"gzip": gzip.compress,
    b"deflate": zlib.compress,
    b"br": brotli.compress,
    b"zstd": zstd.compress,
}
TRICKY = [*MESSAGES, {"a": {"b": ['}"{\\', "\\"]}}]
FRAMINGS = {
    "events": lambda messages: b"".join(map(sse, messages)),
    "events of many lines": lambda messages: b"".join(
        b"data: %b\r\n\r\n" % json.dumps(each, indent=1).replace("\n", "\r\ndata: ").encode()
        for each in messages
    ),
    "lines": lambda messages: b"".join(map(json_line, messages)),
    "array": lambda messages: b"".join(json_array(messages)),
    "aws": lambda messages: b"".join(bedrock.frame(bedrock.chunk(each)) for each in messages),
}
sizes = st.integers(1, 200)
unhurried = settings(deadline=None, max_examples=20)


def encoded(message):
    return json.dumps(message, ensure_ascii=False).encode()


def fed(reader, data, size):
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    return [message for piece in pieces for message in reader.feed(piece)]


@pytest.mark.parametrize("coding", CODINGS)
@unhurried
@given(size=sizes, end=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_events_survive_any_cut(coding, size, end):
    events = [[b": keep-alive", b"event: x", b"data: " + encoded(each), b""] for each in MESSAGES]
    events += [[b'data:{"on":', b'data: "two lines"}', b""], [b"data: [DONE]", b""]]
    stream = b"\xef\xbb\xbf" + b"".join(line + end for event in events for line in event)
    body = BodyDecoder(budget := Budget(), coding)
    assert fed(body, CODINGS[coding](stream), size) == [*MESSAGES, {"on": "two lines"}]
    assert body.end() is None and budget.left == HELD_LIMIT


@pytest.mark.parametrize("coding", CODINGS)
@unhurried
@given(size=sizes)
def test_a_whole_document_comes_at_the_end(coding, size):
    body = BodyDecoder(Budget(), coding)
    document = b"\n " + json.dumps(MESSAGES[4], indent=2).encode()
    assert fed(body, CODINGS[coding](document), size) == []
    assert body.end() == MESSAGES[4]


@pytest.mark.parametrize("framing", FRAMINGS)
@unhurried
@given(size=sizes)
def test_a_replys_messages_survive_any_cut(framing, size):
    body = BodyDecoder(budget := Budget(), b"", many=True)
    assert fed(body, FRAMINGS[framing](TRICKY), size) == TRICKY
    assert not body.end() and budget.left == HELD_LIMIT


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_rewritten_frame_holds_its_new_message(framing):
    frames = BodySplitter(Budget(), many=True).feed(FRAMINGS[framing](TRICKY))
    wire = b"".join(
        rewrite(raw, encoded(message | {"new": 1})) if message else raw
        for raw, message, rewrite in frames
    )
    rewritten = fed(BodyDecoder(Budget(), b"", many=True), wire, len(wire))
    assert rewritten == [message | {"new": 1} for message in TRICKY]


SCRAPS = [b"{", b"}", b"[", b'"', b"\\", b"\r", b"\n", b"data:", b"{}", b"\0", b"x"]


@settings(deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*SCRAPS, bedrock.frame({"a": {}})]), max_size=14), sizes)
def test_the_frames_of_any_body_are_that_body(scraps, size):
    data, splitter = b"".join(scraps), BodySplitter(budget := Budget(), many=True)
    frames = [*fed(splitter, data, size % 20 + 1), splitter.end()]
    assert b"".join(frame.raw for frame in frames) == data and budget.left == HELD_LIMIT


def test_an_event_stream_names_its_events_and_ends_at_a_damaged_one():
    events = [
        {"messageStart": {}},
        {"throttlingException": {"message": "Wait."}},
        {"messageStop": {}},
    ]
    first, second, third = map(bedrock.frame, events)
    wire = first + second + third.replace(b"Stop", b"Step") + first
    assert fed(BodyDecoder(Budget(), b""), wire, 50) == [
        {"messageStart": {"p": "abcdefgh"}},
        {"type": "error", "error": {"type": "throttlingException", "message": "Wait."}},
    ]


def test_the_last_event_needs_no_end_of_line():
    body = BodyDecoder(Budget(), b"")
    assert list(body.feed(b'data: {"a": 1}')) == [] and body.end() == {"a": 1}


def test_an_endless_stream_holds_nothing():
    body = BodyDecoder(budget := Budget(), b"")
    event = b"data: " + encoded({"text": "x" * (1 << 20)}) + b"\n\n"
    assert sum(len(fed(body, event, 1 << 16)) for _ in range(80)) == 80
    assert budget.left == HELD_LIMIT


@pytest.mark.parametrize("start", [b'{"a": "', b"data: ", b"data: \n\n"])
def test_a_bomb_is_refused_in_bounded_memory(start):
    packer = zstd.ZstdCompressor()
    parts = [start, *[b"x" * (1 << 20)] * 512]
    bomb = b"".join(map(packer.compress, parts)) + packer.flush()
    tracemalloc.start()
    with pytest.raises(TooLarge):
        list(BodyDecoder(Budget(), b"zstd").feed(bomb))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * MESSAGE_LIMIT


def test_unfinished_messages_share_one_budget():
    budget = Budget(100)
    first, second = BodyDecoder(budget, b""), BodyDecoder(budget, b"")
    list(first.feed(b"{" * 60))
    with pytest.raises(TooLarge):
        list(second.feed(b"{" * 60))
    first.release()
    assert budget.left == 100


def test_a_message_of_countless_values_is_not_built():
    with pytest.raises(TooLarge):
        parse(b'{"a": [' + b"[]," * 600_000 + b"[]]}")


@pytest.mark.parametrize("from_server", [True, False])
@pytest.mark.parametrize(
    "deflate", [None, "", "; client_no_context_takeover; server_max_window_bits=9"]
)
@unhurried
@given(size=sizes)
def test_websocket_messages_survive_any_cut(from_server, deflate, size):
    extensions = [PerMessageDeflate()] if deflate is not None else []
    for extension in extensions:
        extension.finalize(f"permessage-deflate{deflate}")
    sender = FrameProtocol(client=not from_server, extensions=extensions)
    wire = sender.send_data(b"\xff not JSON")
    for text in (encoded(message).decode() for message in MESSAGES):
        wire += (
            sender.send_data(text[:9], fin=False) + sender.ping(b"{}") + sender.send_data(text[9:])
        )
    frames = WebSocketDecoder(Budget(), from_server=from_server)
    assert fed(frames, bytes(wire + sender.close()), size) == MESSAGES


def test_a_websocket_message_may_end_its_deflate_stream():
    """RFC 7692, section 7.2.3.4."""
    payload = zlib.compress(b'{"a": 1}', wbits=-15) + b"\0"
    frame = bytes([0xC1, len(payload)]) + payload
    assert fed(WebSocketDecoder(Budget(), from_server=True), frame * 2, 1) == [{"a": 1}] * 2


def test_a_websocket_bomb_is_refused():
    payload = zlib.compress(bytes(MESSAGE_LIMIT + 9), wbits=-15)
    frame = b"\xc1\x7e" + len(payload).to_bytes(2) + payload
    with pytest.raises(TooLarge):
        list(WebSocketDecoder(Budget(), from_server=True).feed(frame))
