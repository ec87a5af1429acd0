"""Reads and writes the frames of a file transfer, and the records that a batch is made of.

A batch is any number of frames of records, and then END, or FAILED if its sender gives up. The
receiver answers each with one batch of SKIPPED records, or with FAILED, which it may send early.
"""

import socket
import struct
import time
import zlib
from collections.abc import Iterator

from ..channel import Message, encode

# The kinds of frame. CHANGED says, unasked, that the volume has changed.
RECORDS, COMPRESSED, END, FAILED, REQUEST, CHANGED = range(6)
# The kinds of record. BLOCK records follow a FILE or a PATCH, and hold their offset as the time.
# In a FILE the other blocks are holes, and in a PATCH they stay as they are. A FILE may have its
# only block as its payload. A LINK has its text there, a MOVE the old path, and SKIPPED the reason.
FOLDER, FILE, PATCH, BLOCK, LINK, MOVE, REMOVE, SKIPPED = range(8)

PARTLY_IN_PLACE = "partly in place"
"""The reason of a receiver whose disk failed while it was changing its trees."""
CONFLICT = "it has changed on both sides"
"""The reason for which the server keeps its own version of a path."""

BLOCK_SIZE = 1 << 18
PATH_LIMIT = 8192
"""The most bytes of a path within a tree."""
FRAME_LIMIT = 1 << 20
"""The most bytes of a frame, before and after it is decompressed."""
SKIPPED_LIMIT, REASON_LIMIT = 1000, 200
"""The most skipped paths that a batch reports, and the most bytes of each one's reason."""

type SkippedPath = tuple[int, bytes, bytes]
"""A tree, a path in it as on the wire, and why it did not travel."""
type TransferRecord = tuple[int, int, int, int, int, bytes, memoryview]
"""The kind, tree, mode, modification time, file size, path and payload."""

_FRAME = struct.Struct("!BI")
_RECORD = struct.Struct("!BHHqQHI")
_FULL = FRAME_LIMIT // 2
# Buffers on the way take this much at once, so the link's rate shows only after it.
_BUFFERED = 2 << 20
_SAMPLE = 2048
# The weight that each frame leaves to earlier ones in the estimates of cost.
_DECAY = 0.9


class AddTrees(Message):
    """Announces new trees. A batch with their content follows."""

    trees: "list[TreeSpec]"


class TreeSpec(Message):
    """Describes a tree to the server. The fields are those of the client's `Tree`."""

    place: str
    writable: bool
    placeholders: list[tuple[str, int]]
    stays: list[str]
    final_names: list[str]
    final_marks: list[str]
    final_paths: list[str]
    step_paths: list[str]


class PullChanges(Message):
    """Asks the server for a batch."""

    final: bool
    deltas: bool
    """Whether the batch may hold MOVE and PATCH records."""


class BatchFailed(Exception):
    """Says that the other end has given a batch up, and why."""


class ProtocolViolation(Exception):
    """Says that the other end sent what no sound one would, so the stream is of no further use."""


class Wire:
    """Carries frames over a blocking socket. Its end raises EOFError."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.heard_of_changes = False
        self.is_writing = False
        """Whether a batch has records and no end yet."""
        self._unsent, self._unsent_size = memoryview(bytearray(FRAME_LIMIT)), 0
        """One buffer serves all frames, since the kernel would clear the pages of each new one."""
        self._batch_bytes = 0
        self._sending = _Cost(0)
        self._saving = _Cost(1 / 50e6)

    def send(self, kind: int, payload: bytes | memoryview = b"") -> None:
        header = _FRAME.pack(kind, len(payload))
        try:
            if len(payload) < BLOCK_SIZE:
                self.socket.sendall(header + payload)
            else:
                self.socket.sendall(header)
                self.socket.sendall(payload)
        except OSError:
            raise EOFError from None

    def request(self, message: Message) -> None:
        self.send(REQUEST, encode(message))

    def write(
        self, kind: int, tree: int, path: bytes, mode: int, time_ns: int, size: int, payload: bytes
    ) -> None:
        """Adds a record to the batch. Raises BatchFailed if the receiver has refused the batch."""
        self.is_writing = True
        head = _RECORD.pack(kind, tree, mode, time_ns, size, len(path), len(payload)) + path
        payload_at = (at := self._unsent_size) + len(head)
        self._unsent_size = end = payload_at + len(payload)
        self._unsent[at:payload_at] = head
        self._unsent[payload_at:end] = payload
        if end >= _FULL:
            self._flush()
            if frame := self.poll():
                raise _failure(*frame)

    def end(self) -> None:
        """Ends a batch."""
        self._flush()
        self.is_writing, self._batch_bytes = False, 0
        self.send(END)

    def fail(self, reason: str) -> None:
        """Gives up a batch, as its sender or its receiver."""
        self._unsent_size = 0
        self.is_writing, self._batch_bytes = False, 0
        self.send(FAILED, reason.encode(errors="replace"))

    def receive(self, limit: int = FRAME_LIMIT) -> tuple[int, bytearray]:
        """Waits for the next frame other than CHANGED."""
        while not (frame := self._next(limit)):
            pass
        return frame

    def poll(self) -> tuple[int, bytearray] | None:
        """Returns a frame other than CHANGED, if one has begun to arrive."""
        while True:
            try:
                self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            except OSError:
                raise EOFError from None
            if frame := self._next(FRAME_LIMIT):
                return frame

    def records(self, first: tuple[int, bytearray] | None = None) -> Iterator[TransferRecord]:
        """Yields a batch's records. Raises BatchFailed if its sender gives up."""
        kind, payload = first or self.receive()
        while kind in (RECORDS, COMPRESSED):
            data, at = memoryview(payload if kind == RECORDS else _decompress(payload)), 0
            end, header_size, unpack = len(data), _RECORD.size, _RECORD.unpack_from
            while at < end:
                if (path_at := at + header_size) > end:
                    raise ProtocolViolation("a record is cut short")
                what, tree, mode, time_ns, size, length, rest = unpack(data, at)
                if (at := path_at + length + rest) > end:
                    raise ProtocolViolation("a record is cut short")
                path = data[path_at : at - rest].tobytes()
                yield what, tree, mode, time_ns, size, path, data[at - rest : at]
            kind, payload = self.receive()
        if kind != END:
            raise _failure(kind, payload)

    def answer(self, skipped: list[SkippedPath]) -> None:
        """Tells a batch's sender that the batch is in place."""
        for tree, path, reason in skipped:
            self.write(SKIPPED, tree, path, 0, 0, 0, reason)
        self.end()

    def read_answer(self) -> list[SkippedPath]:
        skipped: list[SkippedPath] = []
        for kind, tree, _, _, _, path, reason in self.records():
            if kind != SKIPPED or len(skipped) == SKIPPED_LIMIT:
                raise ProtocolViolation("an answer is malformed")
            skipped.append((tree, path[:PATH_LIMIT], bytes(reason[:REASON_LIMIT])))
        return skipped

    def _next(self, limit: int) -> tuple[int, bytearray] | None:
        kind, size = _FRAME.unpack(self._read(_FRAME.size))
        if size > limit:
            raise ProtocolViolation("a frame is too large")
        if kind == CHANGED and not size:
            self.heard_of_changes = True
            return None
        return kind, self._read(size)

    def _read(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            try:
                count = self.socket.recv_into(rest, 0, socket.MSG_WAITALL)
            except OSError:
                count = 0
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    def _flush(self) -> None:
        """Sends the records, compressed if that takes less time than sending the bytes it saves."""
        if not (data := self._unsent[: self._unsent_size]):
            return
        self._unsent_size = 0
        kind, payload = RECORDS, data
        is_link_slower = self._sending.per_byte() > self._saving.per_byte()
        if (is_link_slower or self._batch_bytes < _BUFFERED) and _may_shrink(data):
            began = time.perf_counter()
            if len(packed := zlib.compress(data, 1)) < len(data):
                kind, payload = COMPRESSED, packed
                self._saving.note(time.perf_counter() - began, len(data) - len(packed))
        began = time.perf_counter()
        self.send(kind, payload)
        self._sending.note(time.perf_counter() - began, len(payload))
        self._batch_bytes += len(payload)


class _Cost:
    """Keeps a moving average of the seconds that a byte takes."""

    def __init__(self, guess: float) -> None:
        self._seconds, self._bytes = guess * _FULL, float(_FULL)

    def note(self, seconds: float, count: int) -> None:
        self._seconds = self._seconds * _DECAY + seconds
        self._bytes = self._bytes * _DECAY + count

    def per_byte(self) -> float:
        return self._seconds / self._bytes


def _may_shrink(data: memoryview) -> bool:
    """Says from a few samples whether compression would save a tenth."""
    starts = range(0, len(data), max(len(data) // 4, _SAMPLE))
    sample = b"".join(data[at : at + _SAMPLE] for at in starts)
    return len(zlib.compress(sample, 1)) < len(sample) * 0.9


def _decompress(payload: bytearray) -> bytes:
    state = zlib.decompressobj()
    try:
        data = state.decompress(payload, FRAME_LIMIT + 1)
    except zlib.error:
        raise ProtocolViolation("a compressed frame is damaged") from None
    if len(data) > FRAME_LIMIT or not state.eof:
        raise ProtocolViolation("a compressed frame is too large or cut short")
    return data


def _failure(kind: int, payload: bytearray) -> Exception:
    if kind == FAILED:
        return BatchFailed(payload[:PATH_LIMIT].decode(errors="replace"))
    return ProtocolViolation("a frame came out of turn")
