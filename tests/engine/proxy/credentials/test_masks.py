import base64
import gzip
import itertools
import json
from urllib.parse import quote

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.proxy.credentials.injector import swapped
from crenel.engine.proxy.credentials.masks import (
    FrameMasker,
    Masker,
    Masks,
    grpc_header,
    websocket_header,
)
from crenel.engine.util.decompress import Decompressor, zstd
from support.grants import MASKED, SECRET

RAW = SECRET.encode()
MASKS = Masks([SECRET, "abababab", "babacdcd"])
PARTS = [RAW, RAW[:5], RAW[5:], b"ab", b"abab", b"a", b"cd", b"*", b" ", base64.b64encode(RAW)]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=12).map(b"".join)
CUTS = st.lists(st.integers(0, 200), max_size=30)


def split(data, cuts):
    return [data[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), None])]


def streamed(masker, chunks):
    return b"".join(map(masker.feed, chunks)) + masker.end()


@settings(deadline=None, database=None)
@given(TEXTS, CUTS)
def test_chunks_are_masked_as_their_whole_is(text, cuts):
    result = streamed(Masker(MASKS), split(text, cuts))
    assert result == MASKS.apply(text) and len(result) == len(text) and RAW not in result


def test_only_what_could_begin_a_secret_is_held_back():
    masker = Masker(Masks([SECRET]))
    assert masker.feed(b"data: Zq7 and more\n\n") == b"data: Zq7 and more\n\n"
    assert masker.feed(b"then Zq7") == b"then "
    assert masker.feed(b"! Zq") == b"Zq7! "
    assert masker.feed(RAW[2:]) == MASKED.encode()


def test_escaped_and_base64_forms_are_masked():
    secret = 'p/a+s"s=word&more'
    masks = Masks([secret])
    for form in (json.dumps(secret)[1:-1], quote(secret, safe="")):
        assert masks.apply(form.encode()) == b"*" * len(form)
    for user in ("a", "ab", "abc"):
        masked = masks.apply(base64.b64encode(f"{user}:{secret}".encode()))
        assert masked.count(b"*") >= len(secret) * 4 // 3 - 1


def frame(opcode, payload, last=True):
    size = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2)
    return bytes([opcode | last << 7]) + size + payload


def message(text, cuts, ping):
    first, *others = split(text, cuts)
    middle = [frame(9, ping) + frame(0, part, last=False) for part in others]
    return b"".join([frame(1, first, last=False), *middle, frame(0, b"")])


@settings(deadline=None, database=None)
@given(TEXTS, CUTS, CUTS)
def test_a_websocket_message_is_masked_across_frames_that_stay_as_they_were(text, frames, chunks):
    masker = FrameMasker(MASKS, websocket_header)
    result = b"".join(map(masker.feed, split(message(text, frames, RAW), chunks)))
    assert result == message(MASKS.apply(text), frames, MASKED.encode())


def test_the_end_of_a_message_is_never_held_back():
    assert FrameMasker(MASKS, websocket_header).feed(frame(1, RAW[:9])) == frame(1, RAW[:9])
    assert FrameMasker(MASKS, grpc_header).feed(b"\0\0\0\0\1Z") == b"\0\0\0\0\1Z"


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        (websocket_header, b"\xc1\x01x"),
        (websocket_header, b"\x81\x81abcdx"),
        (websocket_header, b"\x01\x01Z" + b"\0\0" * 70000),
        (grpc_header, b"\1\0\0\0\1x"),
    ],
    ids=["deflated", "keyed", "endless", "grpc"],
)
def test_frames_that_cannot_be_searched_are_refused(reader, data):
    with pytest.raises(ValueError):
        FrameMasker(MASKS, reader).feed(data)


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        (b"gzip", gzip.compress),
        (b"zstd", zstd.compress),
        (b"br", lambda d: brotli.compress(d, quality=2)),
    ],
)
@pytest.mark.parametrize("step", [7, 10**6])
def test_a_decoder_yields_everything_in_bounded_pieces(coding, compress, step):
    plain = bytes(5_000_000) + RAW
    packed, decoder = compress(plain), Decompressor(coding)
    chunks = split(packed, range(0, len(packed), step))
    pieces = [piece for chunk in chunks for piece in decoder.pieces(chunk, 65536)]
    assert b"".join(pieces) == plain and decoder.whole and max(map(len, pieces)) <= 2 * 65536


def basic(login):
    return b"Basic " + base64.b64encode(login)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"PH", b"S"),
        (b"Bearer PH", b"Bearer S"),
        (b"token PH", b"token S"),
        (basic(b"git:PH"), basic(b"git:S")),
        (basic(b"PH:"), basic(b"S:")),
        (basic(b"git:xPH"), None),
        (b"Basic !!", None),
        (b"Bearer xPH", None),
        (b"Bearer PH PH", None),
        (b"Bearer PH, x", None),
    ],
)
def test_only_a_whole_placeholder_is_swapped(value, expected):
    assert swapped(value, b"PH", b"S") == expected
