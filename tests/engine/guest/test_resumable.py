"""The resumable stream loses and repeats nothing, wherever its connections are cut."""

import os
import random
import socket
import struct
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.guest import resumable
from crenel.engine.guest.resumable import ResumableStream, StreamConnection, StreamViolation
from crenel.engine.guest.stream_server import StreamServer

NEVER = 1 << 60


class Wire(StreamConnection):
    """Writes in pieces of a given size, and breaks after a given number of bytes."""

    def __init__(self, end, piece=NEVER, breaks_after=NEVER):
        end.setblocking(False)
        self.end, self.piece, self.left, self.queue = end, piece, breaks_after, bytearray()
        self.incoming = self.outgoing = end.fileno()

    def read(self):
        with suppress(BlockingIOError):
            if not (data := self.end.recv(self.piece if self.piece < NEVER else 1 << 16)):
                raise ConnectionError
            return data
        return b""

    def send(self, data):
        self.queue += data

    def flush(self):
        if not self.left:
            raise ConnectionError
        with suppress(BlockingIOError):
            count = self.end.send(self.queue[: min(self.piece, self.left)])
            self.left -= count
            del self.queue[:count]
        return not self.queue

    def close(self):
        self.end.close()


class End:
    """One end of a stream, with the programs that write to its sockets and read from them."""

    def __init__(self, stack, to_send, **options):
        pairs = [[*map(stack.enter_context, socket.socketpair())] for _ in to_send]
        self.stream = ResumableStream([carried for carried, _ in pairs], **options)
        stack.callback(self.stream.detach)
        self.sockets = [own for _, own in pairs]
        for each in self.sockets:
            each.setblocking(False)
        self.unsent = dict(enumerate(map(bytearray, to_send)))
        self.received, self.ended = [bytearray() for _ in pairs], set()

    def step(self, piece=1 << 16, reads=(0, 1)):
        """Takes one turn, and returns whether the connection broke in it."""
        for index, data in [*self.unsent.items()]:
            with suppress(BlockingIOError):
                del data[: self.sockets[index].send(data[:piece])]
            if not data:
                self.sockets[index].shutdown(socket.SHUT_WR)
                del self.unsent[index]
        for index in reads:
            with suppress(BlockingIOError):
                self.received[index] += (data := self.sockets[index].recv(piece))
                self.ended |= set() if data else {index}
        try:
            self.stream.run_once(0)
        except OSError:
            return True
        return False


def connect(near, far, piece=NEVER, cuts=(NEVER, NEVER)):
    for end, wire, cut in zip((near, far), socket.socketpair(), cuts, strict=True):
        end.stream.attach(Wire(wire, piece, cut))


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@settings(max_examples=100)
@given(
    sizes=st.lists(st.integers(0, 6000), min_size=4, max_size=4),
    cuts=st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000)), max_size=20),
    piece=st.integers(7, 2000),
    seed=st.integers(),
)
def test_every_byte_arrives_once_and_in_order_wherever_connections_break(sizes, cuts, piece, seed):
    chance = random.Random(seed)
    data = [*map(chance.randbytes, sizes)]
    with ExitStack() as stack, patch.multiple(resumable, WINDOW=2048, FRAME_SIZE=300):
        near, far = End(stack, data[:2]), End(stack, data[2:])
        connect(near, far, piece, cuts.pop() if cuts else (NEVER, NEVER))
        for _ in range(100_000):
            end = chance.choice((near, far))
            if end.step(chance.randint(1, 700), reads=chance.choice([(), (0,), (1,), (0, 1)])):
                connect(near, far, piece, cuts.pop() if cuts else (NEVER, NEVER))
            if len(near.ended) == len(far.ended) == 2:
                break
    assert far.received + near.received == data
    assert len(near.ended) == len(far.ended) == 2


def test_a_socket_that_nobody_reads_takes_one_window_and_stalls_no_other(stack):
    flood = bytes(3 * resumable.WINDOW)
    near, far = End(stack, [flood, flood]), End(stack, [b"", b""])
    connect(near, far)
    while 1 not in far.ended:
        assert not near.step(1 << 18) and not far.step(1 << 18, reads=[1])
    assert far.received[1] == flood
    assert len(flood) - len(near.unsent[0]) < 1.5 * resumable.WINDOW


def test_a_connection_that_brings_nothing_counts_as_broken_and_heartbeats_prevent_that(stack):
    near, far = End(stack, [b"", b""]), End(stack, [b"", b""])
    clock = stack.enter_context(patch.object(resumable.time, "monotonic"))
    clock.return_value = 0
    connect(near, far)
    for clock.return_value in range(100):
        assert not near.step() and not far.step()
    with pytest.raises(TimeoutError, match="nothing came for 20 s"):
        for clock.return_value in range(100, 122):
            near.stream.run_once(0)


def frame(kind, payload=b"", index=0):
    return struct.pack("!BBI", kind, index, len(payload)) + payload


RESUME = frame(2, bytes(8))


@pytest.mark.parametrize(
    "sent",
    [
        frame(0, b"before the counts"),
        frame(2, (5).to_bytes(8)),
        RESUME + frame(1, (5).to_bytes(8)),
        RESUME + RESUME,
        RESUME + frame(9),
        RESUME + frame(0, b"x", index=7),
        RESUME + frame(0, bytes(1 << 20)),
        RESUME + frame(0, bytes(1 << 16)) * 100,
    ],
    ids=["early", "resumed", "delivered", "twice", "kind", "socket", "long", "window"],
)
def test_an_end_that_breaks_the_rules_is_refused(stack, sent):
    ours, theirs = map(stack.enter_context, socket.socketpair())
    (end := End(stack, [b"", b""])).stream.attach(Wire(ours))
    (wire := Wire(theirs)).send(sent)
    with pytest.raises(StreamViolation):
        for _ in range(10_000):
            wire.flush()
            end.stream.run_once(0)


@pytest.mark.parametrize(
    ("greeting", "is_taken"),
    [(b"token 3", True), (b"token 2", False), (b"token 1", False), (b"other 3", False)],
)
def test_only_a_later_connection_with_the_token_replaces_the_present_one(stack, greeting, is_taken):
    def offer(text):
        ours, theirs = map(stack.enter_context, socket.socketpair())
        server.offer(text, [os.dup(theirs.fileno()) for _ in range(4)])
        theirs.close()
        return ours

    end = End(stack, [b"", b""])
    server = StreamServer(end.stream, None, b"token")
    present, offered = offer(b"token 2"), offer(greeting)
    end.step()
    assert (bool(present.recv(1)), bool(offered.recv(1))) == (not is_taken, is_taken)
