"""Damaged traffic from either side never raises, hangs a record, or leaves anything behind."""

import gc
import random
import socket
from contextlib import suppress
from queue import SimpleQueue

import h2.connection
import pytest

from crenel.engine.proxy.flow import HttpFlow
from crenel.engine.proxy.transport import Transport
from support.proxying import eventually, read_all

ROUNDS = 300
HOST = b"Host: a.test\r\n"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 1\r\n\r\n"
RESPONSES = [
    b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nok",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + CHUNKS,
    b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\nframes",
    b"HTTP/1.0 200 OK\r\n\r\nok",
]


def http2_requests():
    client = h2.connection.H2Connection()
    client.initiate_connection()
    head = {":method": "POST", ":scheme": "http", ":authority": "a.test", ":path": "/"}
    for stream in (1, 3):
        client.send_headers(stream, list(head.items()))
        client.send_data(stream, b"body", end_stream=stream == 1)
    client.reset_stream(3)
    return client.data_to_send()


REQUESTS = [
    (b"GET /a?b HTTP/1.1\r\n" + HOST + b"\r\n") * 2,
    b"POST / HTTP/1.1\r\nExpect: 100-continue\r\n" + HOST + CHUNKS,
    b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n" + HOST + b"\r\nok",
    b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n" + HOST + b"\r\nframes",
    b"\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03" + bytes(32) + b"\0\0\2\x13\1\1\0",
    http2_requests(),
]


def damaged(chance, samples):
    data = bytearray(chance.choice(samples))
    for _ in range(chance.choice([0, 0, 1, 1, 3])):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 500])] = chance.choice(
            [b"", b"\r\n", b"\0", b" ", b"\xff", b"9", chance.randbytes(2)]
        )
    return bytes(data)


def alive(kind):
    gc.collect()
    return sum(type(thing) is kind for thing in gc.get_objects())


@pytest.mark.parametrize("seed", [1, 2])
def test_damaged_requests_and_responses(net, seed):
    chance, replies = random.Random(seed), SimpleQueue()
    for _ in range(4 * ROUNDS):
        replies.put(damaged(chance, RESPONSES))
    origin = net.raw(lambda peer: (peer.recv(1 << 16), peer.sendall(replies.get())))
    served = net.proxy(origin)
    door = served.door("a.test", origin.port)
    before = alive(Transport), alive(HttpFlow)
    for _ in range(ROUNDS):
        with socket.create_connection(("127.0.0.1", door)) as client, suppress(OSError):
            client.sendall(damaged(chance, REQUESTS))
            if chance.random() < 0.7:
                client.shutdown(socket.SHUT_WR)
                read_all(client)
    eventually(lambda: alive(Transport) <= before[0] and alive(HttpFlow) <= before[1])
    entries = served.network(served.recorder.counts["requests"])
    assert {entry["status"] for entry in entries} >= {200, 403, 502}
    assert [entry for entry in entries if "the proxy failed" in str(entry)] == []
