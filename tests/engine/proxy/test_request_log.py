import gzip
import os
import tracemalloc
import zlib

import brotli
import pytest

from crenel.engine.proxy.body_capture import BodyCapture
from crenel.engine.record.exchange import CAPTURE_LIMIT
from crenel.engine.util.decompress import zstd

ENCODERS = {
    b"gzip": lambda data: gzip.compress(data, 1),
    b"deflate": lambda data: zlib.compress(data, 1),
    b"br": lambda data: brotli.compress(data, quality=2),
    b"zstd": zstd.compress,
    b"identity": bytes,
}


def captured(encoding, sent):
    capture = BodyCapture()
    capture.begin([(b"Content-Encoding", encoding)])
    for start in range(0, len(sent), 5000):
        capture.feed(sent[start : start + 5000])
    return capture.message()


@pytest.mark.parametrize("size", [0, 10, CAPTURE_LIMIT, CAPTURE_LIMIT + 1, 1_000_000])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_the_first_bytes_are_decompressed_and_the_size_is_as_sent(encoding, size):
    body = os.urandom(size)
    sent = ENCODERS[encoding](body)
    message = captured(encoding, sent)
    assert message.head == body[:CAPTURE_LIMIT]
    assert (message.size, message.cut) == (len(sent), size > CAPTURE_LIMIT)


@pytest.mark.parametrize("encoding", [b"gzip", b"br", b"zstd"])
def test_a_bomb_costs_little(encoding):
    bomb = ENCODERS[encoding](bytes(50_000_000))
    tracemalloc.start()
    message = captured(encoding, bomb)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (message.head, message.cut) == (bytes(CAPTURE_LIMIT), True)
    assert peak < 2_000_000


@pytest.mark.parametrize("encoding", [*ENCODERS, b"unknown"])
def test_what_cannot_be_decompressed_is_kept_as_sent(encoding):
    assert captured(encoding, b"\xffnot compressed at all").head == b"\xffnot compressed at all"
