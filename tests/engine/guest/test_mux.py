"""The multiplexer keeps frames apart however they are split, and bounds a stalled stream."""

import os
import random
import select
import socket
from contextlib import ExitStack, suppress

import pytest

from crenel.engine.guest import mux
from crenel.engine.guest.channel import Failed
from crenel.engine.guest.mux import READ, WRITE, Mux


class End(Mux):
    """Reads its connection in pieces of random sizes, and never waits."""

    def __init__(self, stack, connection, most):
        super().__init__(connection.fileno(), connection.fileno())
        connection.setblocking(False)
        self.connection, self.most, self.messages = connection, most, []
        self.chance = random.Random(most)
        always_ready = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.watch(always_ready, WRITE, lambda _: None)
        stack.callback(lambda: [stream.close() for stream in self.streams.values()])

    def read(self):
        with suppress(BlockingIOError):
            return self.connection.recv(self.chance.randint(1, self.most))
        return b""

    def write(self, data):
        with suppress(BlockingIOError):
            return self.connection.send(data)
        return 0

    def handle_message(self, message):
        self.messages.append(message.error)


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def ends(stack, most):
    return [End(stack, stack.enter_context(each), most) for each in socket.socketpair()]


def carry(stack, near, far, number):
    """Returns a pipe's writer at the near end, and its reader at the far one."""
    (source, writer), (reader, sink) = os.pipe(), os.pipe()
    near.add(number, source, READ)
    far.add(number, sink, WRITE)
    for fd in (writer, reader):
        os.set_blocking(fd, False)
    files = open(writer, "wb", buffering=0), open(reader, "rb", buffering=0)  # noqa: SIM115
    return map(stack.enter_context, files)


@pytest.mark.parametrize("most", [1, 20, 5000])
def test_data_and_messages_arrive_whole_however_the_connection_splits_them(stack, most):
    near, far = ends(stack, most)
    writer, reader = carry(stack, near, far, 1)
    sent, received = [os.urandom(size * min(most, 100)) for size in (1, 300, 13)], b""
    for piece in sent:
        writer.write(piece)
        near.send_message(Failed(error=piece.hex()))
        near.run_once()
    writer.close()
    while (piece := reader.read(1 << 16)) != b"":
        received += piece or b""
        near.run_once()
        far.run_once()
    assert (received, far.messages) == (b"".join(sent), [piece.hex() for piece in sent])


def test_stalled_streams_share_one_large_window_and_leave_others_their_own(stack, monkeypatch):
    monkeypatch.setattr(mux, "UNSENT_LIMIT", 1 << 30)  # Past it, an end waits for the other.
    near, far = ends(stack, 1 << 18)

    def taken_by_stalled(number):
        writer, _ = carry(stack, near, far, number)
        taken = 0
        while select.select([], [writer], [], 0)[1]:
            taken += writer.write(bytes(1 << 16))
            near.run_once()
            far.run_once()
        return taken

    megabytes = [taken_by_stalled(number) >> 20 for number in (1, 2, 3)]
    assert megabytes == [4, 4, 0]
    writer, reader = carry(stack, near, far, 4)
    received = 0
    while received < 4 * mux.WINDOW:
        writer.write(bytes(1 << 16))
        near.run_once()
        far.run_once()
        received += len(reader.read(1 << 16) or b"")


def test_there_is_no_room_for_messages_until_the_other_end_has_handled_them(stack):
    near, far = ends(stack, 5000)
    for _ in range(3):
        sent = 0
        while near.has_room_for_messages:
            near.send_message(Failed(error="x" * 1000))
            near.run_once()
            sent += 1000
        assert sent <= mux.MESSAGE_WINDOW + 1000
        while not near.has_room_for_messages:
            far.run_once()
            near.run_once()
