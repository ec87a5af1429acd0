"""Sends the host's trees into a volume, and brings back what a sandbox changes there.

The other end is `guest.transfer.server`. Nothing that it sends is trusted.
"""

import os
import socket
import stat
import unicodedata
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ...guest.transfer import index, wire
from ...guest.transfer.bases import StaleBase
from ...guest.transfer.commit import BatchCommit
from ...guest.transfer.entry_writer import ScanObserver
from ...guest.transfer.guard import PathGuard
from ...guest.transfer.index import SIZE, TreeIndex
from ...guest.transfer.receiver import describe, empty_folder
from ...guest.transfer.sender import Suspects, TreeSender, send_batch
from ...guest.transfer.wire import BatchFailed, ProtocolViolation
from ...util.errors import CrenelError
from ...util.paths import PRIVATE, remove_tree
from ...util.text import clip, escape_controls
from .limits import BATCH_LIMIT, LimitedReceiver

type TransferProgress = Callable[[int, int], None]
"""Takes the number of names sent so far, and their bytes."""
type SkippedPaths = list[tuple[Path, str]]
"""The paths that did not travel, each with a reason, which may be the sandbox's own text."""

_PROGRESS_NAMES = 100


class TransferError(CrenelError):
    """Says that a batch was refused or given up. The client can still be used."""


class TransferLost(TransferError):
    """Says that the stream has ended, or that the other end has broken the protocol."""


class Tree(NamedTuple):
    """Describes a folder or a single file to replicate. Its paths are relative to `source`."""

    source: Path | None
    """With every link resolved. None stands for an empty folder, from which nothing comes back."""
    place: str
    """The relative path in the volume, which lies in no other tree."""
    writable: bool = False
    """Whether changes come back."""
    placeholders: Mapping[str, int] = MappingProxyType({})
    """The excluded paths, which are never read, and on the host never written, moved or removed.
    The volume gets an empty file or folder with the given `st_mode` for each."""
    skip: Callable[[str, os.stat_result], bool] | None = None
    """Is asked before a path is sent. If it says so, the path is excluded from then on."""
    stays: Collection[str] = ()
    """The paths that are sent, but whose changes never come back."""
    final_names: Collection[str] = ()
    """The names of the folders whose content comes back only in the final batch."""
    final_marks: Collection[str] = ()
    """The names of the files that make a folder one of those."""
    final_paths: Collection[str] = ()
    """More of those folders, by path."""
    step_paths: Collection[str] = ()
    """The folders that come back in every batch, whatever their names and marks."""


class TransferOutcome(NamedTuple):
    changed: list[str]
    """The host's paths whose change has travelled. A folder that went or moved stands alone."""
    skipped: SkippedPaths


class TransferClient:
    """Holds the host's end of a transfer. Its calls block, and only one may run at a time."""

    def __init__(self, connection: socket.socket, staging: Path, limit: int = BATCH_LIMIT) -> None:
        """`staging` becomes a private folder. It lies in no tree, and best on the trees' disk."""
        connection.setblocking(True)
        self._wire, self._limit = wire.Wire(connection), limit
        self._trees: list[TreeIndex] = []
        self._staging_path = staging
        remove_tree(staging)
        (empty := staging / "empty").mkdir(0o755, parents=True)
        (staged := staging / "staged").mkdir(PRIVATE)
        self._empty, self._staging = empty.resolve(), os.open(staged, os.O_RDONLY)
        self._fold = _fold if (staging / "EMPTY").exists() else bytes
        self._growth = 0
        self._takes_deltas = True
        self._lost = ""

    def send(
        self, trees: Iterable[Tree], progress: TransferProgress | None = None
    ) -> TransferOutcome:
        """Adds trees to the volume, and returns once they are whole there."""
        trees, before = list(trees), len(self._trees)
        added = [self._index(before + number, tree) for number, tree in enumerate(trees)]
        self._trees += added
        try:
            with self._translating_errors("cannot send the files to the sandbox"):
                self._wire.request(wire.AddTrees(trees=[*map(_spec, trees)]))
                tops: dict[TreeIndex, Suspects] = {each: {b"": {each.top[1:]}} for each in added}
                return self._send(tops, _Progress(progress), always=True)
        except TransferError:
            del self._trees[before:]
            raise

    def push(self, paths: Iterable[Path | str]) -> TransferOutcome:
        """Sends what the host has changed at and below some paths, at the cost of a `stat` each.

        Where the sandbox has changed a path too, its version stays and comes with the next pull.
        """
        suspects: dict[TreeIndex, dict[bytes, set[bytes]]] = {}
        for path in map(os.fsencode, paths):
            for tree in self._trees:
                if (path + b"/").startswith(tree.base + tree.top + b"/"):
                    folder, name = _first_unknown(tree, os.path.normpath(path)[len(tree.base) :])
                    suspects.setdefault(tree, {}).setdefault(folder, set()).add(name)
        with self._translating_errors("cannot send changes to the sandbox"):
            return self._send(suspects, ScanObserver(), always=False)

    def pull(self, *, final: bool = False) -> TransferOutcome:
        """Brings back all that was written before the call, as one batch that is whole or absent.

        If a `final` batch is refused, the changes outside its folders still come if they can.
        """
        try:
            with self._translating_errors("cannot bring the sandbox's changes back"):
                try:
                    changed, skipped = self._pull(final, is_retry=False)
                except StaleBase as stale:
                    self.push(map(os.fsdecode, stale.unsent))
                    changed, skipped = self._pull(final, is_retry=True)
                return self._outcome(changed, skipped)
        except TransferError:
            with suppress(TransferError):
                if final:
                    self.pull()
            raise

    def fileno(self) -> int:
        """Returns the descriptor that becomes readable when `has_changes` has news."""
        return self._wire.socket.fileno()

    def has_changes(self) -> bool:
        """Says whether the server has told of changes since the last pull, in any call."""
        with self._translating_errors("cannot follow the sandbox's files"):
            if self._wire.poll():
                raise ProtocolViolation("a frame came unasked")
        return self._wire.heard_of_changes

    def close(self) -> None:
        if self._staging >= 0:
            self._wire.socket.close()
            os.close(self._staging)
            self._staging, self._lost = -1, "the transfer is closed"
            remove_tree(self._staging_path)

    def _index(self, number: int, tree: Tree) -> TreeIndex:
        source = tree.source or self._empty
        try:
            if stat.S_IFMT(source.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise TransferError(f"cannot send {source}: it is neither a file nor a folder")
        except OSError as error:
            raise TransferError(f"cannot send {source}: {error.strerror}") from None
        writable = tree.writable and bool(tree.source)
        made = TreeIndex(number, bytes(source), is_guest=False, writable=writable)
        made.unread = made.paths(tree.placeholders)
        made.unwritten, made.skip = made.unread | made.paths(tree.stays), tree.skip
        return made

    def _send(
        self, suspects: Mapping[TreeIndex, Suspects], observer: ScanObserver, *, always: bool
    ) -> TransferOutcome:
        senders = {tree: TreeSender(tree, self._wire, observer) for tree in suspects}

        def write() -> None:
            for tree, sender in senders.items():
                sender.send(suspects[tree], deep=True)

        skipped = send_batch(self._wire, [*senders.values()], write, even_if_empty=always)
        changed = [(tree, path) for tree, sender in senders.items() for path in sender.changed]
        return self._outcome(changed, skipped)

    def _pull(
        self, final: bool, *, is_retry: bool
    ) -> tuple[list[tuple[TreeIndex, bytes]], list[wire.SkippedPath]]:
        deltas = self._takes_deltas and not is_retry
        self._wire.request(wire.PullChanges(final=final, deltas=deltas))
        first = self._wire.receive()
        self._wire.heard_of_changes = False
        batch = LimitedReceiver(self._trees, self._staging, self._limit, self._growth)
        # In earlier batches, a ref in a new folder would be seen before its objects.
        batch.stages_folders = final
        commit = BatchCommit(batch, self._staging, PathGuard(self._fold))
        try:
            batch.read(self._wire, first)
            if not deltas and any(each.kind in (wire.MOVE, wire.PATCH) for each in batch.changes):
                raise ProtocolViolation("a batch has deltas that were not asked for")
            try:
                # After a batch that is partly in place, the server's index is no base for deltas.
                self._takes_deltas = False
                commit.run(check_folders=not is_retry)
                self._takes_deltas = True
            except (StaleBase, OSError) as error:
                self._wire.fail(wire.PARTLY_IN_PLACE if isinstance(error, OSError) else "stale")
                raise
        finally:
            self._growth += commit.growth
            empty_folder(self._staging)
        with suppress(EOFError):  # The batch is in place, so the next call is the one that fails.
            self._wire.answer([])
        return commit.changed, batch.skipped

    def _outcome(
        self,
        changed: Sequence[tuple[TreeIndex, bytes]],
        skipped: list[wire.SkippedPath],
    ) -> TransferOutcome:
        if any(number >= len(self._trees) for number, _, _ in skipped):
            raise ProtocolViolation("an answer names no known tree")
        paths = dict.fromkeys(tree.base + path for tree, path in changed)
        tops = [tree.base + tree.top for tree in self._trees]
        return TransferOutcome(
            os.fsdecode(b"\0".join(paths)).split("\0") if paths else [],
            [
                (Path(os.fsdecode(tops[n] + at)), why.decode(errors="replace"))
                for n, at, why in skipped
            ],
        )

    @contextmanager
    def _translating_errors(self, context: str) -> Generator[None]:
        if self._lost:
            raise TransferLost(f"{context}: {self._lost}")
        try:
            yield
        except (EOFError, ProtocolViolation) as error:
            is_over = isinstance(error, EOFError)
            self._lost = "the connection has ended" if is_over else f"its server is faulty: {error}"
            raise TransferLost(f"{context}: {self._lost}") from None
        except BatchFailed as error:
            reason = escape_controls(clip(str(error), 300))
            raise TransferError(f"{context}: in its volume, {reason}") from None
        except OSError as error:
            where = f"{error.filename}: " if isinstance(error.filename, str) else ""
            raise TransferError(f"{context}: {where}{describe(error)}") from None


class _Progress(ScanObserver):
    def __init__(self, report: TransferProgress | None) -> None:
        self._report = report
        self._names = self._bytes = 0

    def looking_at(self, path: bytes, size: int) -> None:
        self._names += 1
        self._bytes += size
        if self._report and not self._names % _PROGRESS_NAMES:
            self._report(self._names, self._bytes - size)

    def block_sent(self, left: int) -> None:
        if self._report:
            self._report(self._names, max(0, self._bytes - left))


def _first_unknown(tree: TreeIndex, path: bytes) -> tuple[bytes, bytes]:
    """Splits a path after the last folder on its way that is still the one that was sent."""
    for each in index.ancestors(path):
        folder, _, name = each.rpartition(b"/")
        if (known := tree.find(folder)) and known.children is not None:
            with suppress(OSError):
                if tree.stamp(os.lstat(tree.base + folder))[:SIZE] == known.stamp[:SIZE]:
                    return folder, name
    return b"", tree.top[1:]


def _spec(tree: Tree) -> wire.TreeSpec:
    return wire.TreeSpec(
        place=tree.place,
        writable=tree.writable and bool(tree.source),
        placeholders=[*tree.placeholders.items()],
        stays=[*tree.stays],
        final_names=[*tree.final_names],
        final_marks=[*tree.final_marks],
        final_paths=[*tree.final_paths],
        step_paths=[*tree.step_paths],
    )


def _fold(path: bytes) -> bytes:
    """Returns one spelling for all those that a disk which ignores case takes for the same."""
    text = unicodedata.normalize("NFD", os.fsdecode(path))
    return os.fsencode(unicodedata.normalize("NFD", text.casefold()))
