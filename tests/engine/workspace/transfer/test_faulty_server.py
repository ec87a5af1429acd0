"""The host checks all that a server sends. A stand-in writes the batches that no real one would."""

import socket
import stat
import zlib

import pytest

from crenel.engine.guest.transfer import wire
from crenel.engine.guest.transfer.wire import BLOCK, FILE, FOLDER, LINK, MOVE, PATCH, REMOVE, Wire
from crenel.engine.workspace.transfer import limits
from crenel.engine.workspace.transfer.client import (
    TransferClient,
    TransferError,
    TransferLost,
    Tree,
)
from support.caseless import workspace as caseless_workspace  # noqa: F401
from support.transfer import snapshot, write

FILES = {"work/a/.env": "secret", "work/plain": "plain", "fixed/file": "fixed", "outside": "out"}


class StandIn:
    def __init__(self, folder):
        write(root := folder / "root", FILES)
        ours, theirs = socket.socketpair()
        self.root, self.wire = root, Wire(theirs)
        self.client = TransferClient(ours, folder / "staging")
        self.wire.end()
        self.client.send(
            [
                Tree(root / "work", "work", True, placeholders={"a/.env": 0}),
                Tree(root / "fixed", "fixed"),
            ]
        )
        self.before = snapshot(root)

    def pull(self, *records):
        """Sends the batch for this pull, and again for a second attempt or the next pull."""
        for _ in range(2):
            for each in records:
                self.wire.write(*each)
            self.wire.end()
        return self.client.pull()

    def close(self):
        self.client.close()
        self.wire.socket.close()


def record(kind, path, payload=b"", tree=0, mode=0o755, size=0, time=0):
    return kind, tree, path, mode, time, size, payload


@pytest.fixture
def server(tmp_path):
    yield (made := StandIn(tmp_path))
    made.close()


@pytest.mark.parametrize(
    "bad",
    [
        *([record(FILE, path)] for path in (b"/../outside", b"2", b"//x", b"/a/.", b"/x\0", b"")),
        [record(FILE, b"/x" * 5000)],
        [record(FILE, b"/file", tree=1)],
        [record(FILE, b"/file", tree=2)],
        [record(FILE, b"/huge", size=(1 << 64) - 1)],
        [record(99, b"/x")],
        [record(REMOVE, b"")],
        [record(LINK, b"", b"/")],
        [record(LINK, b"/x", b"\0")],
        [record(MOVE, b"/x", b"/../outside")],
        [record(MOVE, b"/x", b"")],
        [record(MOVE, b"/x", b"/a")],
        [record(MOVE, b"/x", b"/a/.env")],
        [record(MOVE, b"/x", b"/plain"), record(MOVE, b"/y", b"/plain")],
        [record(PATCH, b"/missing")],
        [record(BLOCK, b"", b"data")],
        [record(FILE, b"/x", b"d", size=1), record(BLOCK, b"", b"d")],
        [record(FILE, b"/x", size=1), record(BLOCK, b"", b"data")],
        [record(FILE, b"/x", size=1), record(BLOCK, b"", b"d", time=-wire.BLOCK_SIZE)],
    ],
)
def test_a_malformed_batch_changes_nothing(server, bad):
    with pytest.raises(TransferLost, match="its server is faulty"):
        server.pull(record(FOLDER, b"/first"), *bad)
    assert snapshot(server.root) == server.before


@pytest.mark.parametrize(
    "frame",
    [
        (wire.COMPRESSED, zlib.compress(bytes(50_000_000))),
        (wire.COMPRESSED, b"not zlib"),
        (wire.RECORDS, b"short"),
        (wire.REQUEST, b"{}"),
    ],
    ids=["bomb", "damaged", "short", "request"],
)
def test_a_malformed_frame_is_refused(server, frame):
    server.wire.send(*frame)
    with pytest.raises(TransferLost, match="its server is faulty"):
        server.client.pull()


def test_a_huge_frame_is_refused_unread(server):
    server.wire.socket.sendall(b"\0\xff\xff\xff\xff")
    with pytest.raises(TransferLost, match="a frame is too large"):
        server.client.has_changes()


def test_a_servers_reason_stays_text(server):
    server.wire.fail("\x1b[2J")
    with pytest.raises(TransferError, match=r"\\x1b\[2J"):
        server.client.pull()


def test_no_link_is_followed_and_no_set_id_bit_is_set(server):
    outcome = server.pull(
        record(LINK, b"/up", b".."),
        record(FILE, b"/up/outside"),
        record(FOLDER, b"/up/fixed", mode=0),
        record(REMOVE, b"/up/fixed"),
        record(FILE, b"/program", mode=stat.S_IFCHR | 0o6755),
        record(FOLDER, b"/shared", mode=0o6755),
    )
    assert {path.name for path, _ in outcome.skipped} == {"outside", "fixed"}
    after = snapshot(server.root)
    modes = {path: after.pop(f"work/{path}")[0] for path in ("up", "program", "shared")}
    assert modes == {"up": "0o120777", "program": "0o100755", "shared": "0o40755"}
    assert after == server.before


@pytest.mark.parametrize(
    "attempt",
    [
        record(FILE, b"/a/.env"),
        record(PATCH, b"/a/.env"),
        record(FOLDER, b"/a/.env"),
        record(REMOVE, b"/a/.env"),
        record(REMOVE, b"/a"),
        record(LINK, b"/a", b"/"),
        record(FILE, b"/a"),
    ],
)
def test_an_excluded_file_stays_as_it_is(server, attempt):
    server.pull(attempt)
    assert snapshot(server.root) == server.before


def test_an_excluded_file_stays_under_any_spelling(caseless_workspace):  # noqa: F811
    server = StandIn(caseless_workspace)
    server.pull(
        record(FOLDER, b"/A"),
        record(FILE, b"/A/.Env"),
        record(REMOVE, b"/plain"),
        record(FILE, b"/PLAIN"),
    )
    server.close()
    assert (server.root / "work/a/.env").read_text() == "secret"
    assert (server.root / "work/plain").read_text() == ""


def test_the_number_of_names_is_bounded_over_a_whole_run(server, monkeypatch):
    monkeypatch.setattr(limits, "ENTRY_LIMIT", 3)
    server.pull(record(FOLDER, b"/1"), record(FOLDER, b"/2"))
    with pytest.raises(TransferError, match="more than 3 files and folders"):
        server.client.pull()
