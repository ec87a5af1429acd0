"""Serves a volume's files to the host: it takes trees and changes, and sends changes back."""

import gc
import math
import os
import select
import socket
import stat
import sys
import time
from contextlib import suppress

from ..channel import decode
from . import index, wire
from .commit import BatchCommit
from .cursor import FolderCursor
from .guard import PathGuard
from .index import TreeIndex
from .receiver import CREATE, BatchReceiver, describe, empty_folder
from .sender import TreeSender, send_batch
from .watches import TreeWatches, VolumeWatcher
from .wire import AddTrees, BatchFailed, PullChanges, TreeSpec, Wire

STAGING = ".staging"
# A request lists every placeholder.
_REQUEST_LIMIT = 1 << 30
# In seconds. Events gather for this long before they are read.
_PAUSE = 0.01
# The server looks for changes no more often than this, and at no more than a 50th of a core.
_SHORTEST_LOOK, _SHORTEST_POLL, _REST = 0.05, 1, 50
# A notice right after a refusal would only have the same batch refused again.
_AFTER_REFUSAL = 60


class FileServer:
    def __init__(self, connection: socket.socket, volume: str) -> None:
        self._wire = Wire(connection)
        self._volume = os.fsencode(os.path.realpath(volume))
        os.makedirs(staging := os.path.join(volume, STAGING), 0o700, exist_ok=True)
        self._staging = os.open(staging, os.O_RDONLY)
        self._trees: list[TreeIndex] = []
        self._watcher = VolumeWatcher()
        self._has_told = False
        """Whether the host has heard of changes since its last pull."""
        self._look_at, self._rest_until = math.inf, 0.0

    def run(self) -> None:
        """Serves until the stream ends, which raises EOFError."""
        while True:
            self._wait_for_host()
            frame = self._wire.receive(_REQUEST_LIMIT)
            request = decode(bytes(frame[1])) if frame[0] == wire.REQUEST else None
            if isinstance(request, PullChanges):
                self._send(request)
            elif isinstance(request, AddTrees):
                self._add(request.trees)
            else:
                self._receive(frame, [])
            self._look_at = 0

    def _wait_for_host(self) -> None:
        """Follows the trees until the host speaks, and tells it when they have changed."""
        poll, events = select.poll(), self._watcher.inotify.fd
        poll.register(self._wire.socket, select.POLLIN)
        either = select.poll()
        for fd in (self._wire.socket.fileno(), events) if events >= 0 else (self._wire.socket,):
            either.register(fd, select.POLLIN)
        while True:
            due = math.inf if self._has_told else max(self._look_at, self._rest_until)
            wait = None if due == math.inf else max(0, due - time.monotonic()) * 1000
            if either.poll(wait):
                if poll.poll(_PAUSE * 1000):
                    return
                self._watcher.read()
                self._look_at = 0
            if not self._has_told and time.monotonic() >= max(self._look_at, self._rest_until):
                self._look()

    def _look(self) -> None:
        began, trees = time.thread_time(), self._watcher.trees
        if any(tree.has_changes() for tree in trees):
            self._has_told = True
            self._wire.send(wire.CHANGED)
        now = time.monotonic()
        self._rest_until = now + max(_SHORTEST_LOOK, _REST * (time.thread_time() - began))
        is_blind = any(tree.missed_events or tree.open_files for tree in trees)
        self._look_at = now + _SHORTEST_POLL if is_blind else math.inf

    def _add(self, specs: list[TreeSpec]) -> None:
        added: list[tuple[TreeIndex, TreeSpec]] = []
        for spec in specs:
            top = os.path.join(self._volume, os.fsencode(spec.place))
            tree = TreeIndex(len(self._trees), top, is_guest=True, writable=spec.writable)
            tree.unwritten = tree.paths(path for path, _ in spec.placeholders)
            tree.unread = tree.unwritten | tree.paths(spec.stays)
            self._trees.append(tree)
            added.append((tree, spec))
            with suppress(OSError):  # The batch then fails, and says why.
                os.makedirs(tree.base, exist_ok=True)
        if not self._receive(None, added):
            del self._trees[len(self._trees) - len(added) :]
            self._watcher.trees = [each for each in self._watcher.trees if each.tree in self._trees]

    def _receive(
        self, first: tuple[int, bytearray] | None, added: list[tuple[TreeIndex, TreeSpec]]
    ) -> bool:
        """Takes a batch, and returns whether it is in place."""
        batch = BatchReceiver(self._trees, self._staging)
        commit = BatchCommit(batch, self._staging, PathGuard())
        try:
            try:
                batch.read(self._wire, first)
            except (BatchFailed, OSError):
                return False
            self._watcher.read()
            commit.run()
            for tree, spec in added:
                self._start(tree, spec)
        except OSError as error:
            self._wire.fail(describe(error))
            return False
        finally:
            empty_folder(self._staging)
            self._follow(commit)
        self._wire.answer(batch.skipped)
        return True

    def _start(self, tree: TreeIndex, spec: TreeSpec) -> None:
        if tree.writable:
            self._watcher.trees.append(watches := TreeWatches(self._watcher, tree, spec))
            watches.start()
        _make_placeholders(tree, spec)

    def _follow(self, commit: BatchCommit) -> None:
        """Watches the folders that a batch has made, and has what it could not change sent back."""
        followed = {each.tree: each for each in self._watcher.trees}
        for tree, path in commit.new_folders:
            if (watches := followed.get(tree)) and (entry := tree.find(path)):
                watches.added(path, entry)
        for tree, path in commit.failed:
            if watches := followed.get(tree):
                watches.send_anew(path)

    def _send(self, request: PullChanges) -> None:
        self._watcher.read()
        self._has_told = False
        senders = {
            each: TreeSender(
                each.tree, self._wire, each, deltas=request.deltas, final=request.final
            )
            for each in self._watcher.trees
        }

        def write() -> None:
            for watches, sender in senders.items():
                deep, suspects = request.final or watches.needs_rescan, watches.take()
                top = {b"": suspects[b""]}
                sender.send(top if deep else suspects, deep=deep)
            if self._wire.is_writing:
                # A ref that was just read may name objects that were written after the first look.
                self._watcher.read()
                for watches, sender in senders.items():
                    found = watches.peek().items()
                    sender.send_new({at: each for at, each in found if b"/objects/" in at + b"/"})

        try:
            send_batch(self._wire, [*senders.values()], write)
        except (BatchFailed, OSError) as error:
            for watches, sender in senders.items():
                watches.needs_rescan = True
                for path in sender.changed if str(error) == wire.PARTLY_IN_PLACE else ():
                    watches.send_anew(path)
            self._rest_until = time.monotonic() + _AFTER_REFUSAL
        else:
            self._rest_until = min(self._rest_until, time.monotonic() + _SHORTEST_POLL)


def _make_placeholders(tree: TreeIndex, spec: TreeSpec) -> None:
    """Makes the empty files and folders that are to be mounted on, and any folder above them."""
    cursor = FolderCursor(tree)
    try:
        for relative, mode in sorted(spec.placeholders):
            (path,) = tree.paths([relative])
            for each in reversed([*index.ancestors(path)][:-1]):
                folder, _, name = each.rpartition(b"/")
                fd = cursor.open(folder, to_write=True)
                with suppress(FileExistsError):
                    if each != path:
                        os.mkdir(name, dir_fd=fd)
                    elif stat.S_ISDIR(mode):
                        os.mkdir(name, mode & 0o777, dir_fd=fd)
                    else:
                        os.close(os.open(name, CREATE, mode & 0o777, dir_fd=fd))
    finally:
        cursor.close()


def serve(connection: socket.socket, volume: str) -> None:
    """Serves a volume until the stream ends. The process must own the volume's files."""
    gc.set_threshold(50_000)  # An index has an object for each file, and no cycles.
    with suppress(EOFError):
        FileServer(connection, volume).run()


if __name__ == "__main__":
    serve(socket.socket(fileno=0), sys.argv[1])
