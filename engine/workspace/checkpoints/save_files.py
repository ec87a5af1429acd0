"""Copies files into the store: before a run all that it lacks, and then those that change."""

import ctypes
import os
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from ...guest.nofollow import OPEN_READ, open_file, open_folder
from ...util import paths
from ...util.disk_usage import size
from ...util.errors import CrenelError
from ..private_folder import STARTING_SNAPSHOT
from .changes import LAG, ROOT, is_unread
from .history import History
from .snapshot import CTIME, INODE, MODE, SIZE, Difference, Snapshot, snapshot_file
from .store import BATCH, FILE_LIMIT, Store

# Reading, hashing and writing release Python's lock. A batch stays in the processor's cache.
_THREADS, _BATCH_BYTES = 4, 1 << 20
_START_WRITING = 3  # SYNC_FILE_RANGE_WAIT_BEFORE and _WRITE
# Linux writes a dirty page back within this many seconds. Until then a write to it counts no page.
DIRTY_FOR = 60
# No more files than this are flushed at a time.
MOST_FLUSHED = 200
# A file of more bytes than this is unlikely to be open in an editor.
_EDITED_SIZE = 1 << 20

libc = cache(lambda: ctypes.CDLL(None))

# Reading more bytes than this takes long enough to deserve a word.
_SLOW = 500_000_000
_NAMED = 3


def initial_checkpoint(
    history: History,
    workspace: Path,
    store: Store,
    excluded: Collection[str],
    cap: int,
    say: Callable[[str], None],
) -> Snapshot:
    """Stores every file that the workspace's last snapshot lacks. Raises CrenelError."""
    shared, own = snapshot_file(workspace), paths.private_dir(history.run_id) / STARTING_SNAPSHOT
    with _refusing(store, cap, []), store.writing():
        history.create(workspace)
        if shared.exists():
            link_file(shared, own)
    snapshot = Snapshot(workspace, own, excluded)
    if update_snapshot(snapshot, workspace, own, store, cap, say):
        with _refusing(store, cap, []):
            link_file(own, shared)
    return snapshot


def update_snapshot(
    snapshot: Snapshot,
    root: Path,
    file: Path,
    store: Store,
    cap: int,
    say: Callable[[str], None],
    known: Callable[[list[Difference]], dict[str, str]] | None = None,
    touched: Iterable[str] | None = None,
) -> bool:
    """Stores what a snapshot lacks, and saves it. Returns whether it has changed.

    `known` gives, by path, the content ids of any files that the store has, which are not read.
    With `touched`, nothing has changed but the names in those folders.
    """
    inner = (snapshot.nearest_known(f"{folder}/{ROOT}") for folder in touched or ())
    folders = {path.rpartition("/")[0] for path in inner}
    differences, _ = snapshot.compare([ROOT], folders, everything=touched is None)
    if not differences and file.exists():
        return False
    files = to_read(differences)
    with _refusing(store, cap, files):
        ids = known(files) if known else {}
        needed = sum(size_of(each) for each in files if each.path not in ids)
        if needed and not has_room(store, needed, cap):
            raise _refusal(f"its {size(needed)} do not fit under the cap of {size(cap)}", files)
        if needed > _SLOW:
            say(f"saving {size(needed)} of files for `crenel undo`; later runs reuse them")
        with store.writing():
            ids = known(files) if known and ids else {}  # A collection may have taken some.
            saved = save_files(root, [each for each in files if each.path not in ids], store)
            store.commit()
            for path, old, new, found in files if ids else ():
                if new and path in ids:
                    saved[path] = Difference(path, old, (new[MODE], ids[path], *new[2:]), found)
            snapshot.apply((each.path, saved.get(each.path, each).new) for each in differences)
            snapshot.save(file)
    return True


@contextmanager
def _refusing(store: Store, cap: int, files: list[Difference]) -> Generator[None]:
    """Turns a failure to write the store into the error that stops the run."""
    try:
        yield
    except OSError as error:
        from .garbage_collection import collect

        with suppress(OSError, CrenelError):  # What was written so far must not fill the disk.
            collect(cap)
        raise _refusal(f"{store.folder} cannot be written: {error.strerror}", files) from None


def to_read(differences: Iterable[Difference]) -> list[Difference]:
    """Returns those whose new state is a file that is small enough to be stored."""
    return [each for each in differences if is_unread(each.new) and size_of(each) <= FILE_LIMIT]


def size_of(difference: Difference) -> int:
    return difference.new[SIZE] if difference.new else 0


def save_files(
    root: Path, files: list[Difference], store: Store, *, flush: bool = False
) -> dict[str, Difference]:
    """Stores files, and returns by path those that it could read, with their content ids.

    With `flush`, Linux starts to write their dirty pages, so that it counts the next write to one.
    Raises OSError only if the store cannot be written.
    """
    save = partial(_save_batch, str(root), store, flush)
    if len(batches := [*_batches(files)]) < 2:
        return {each.path: each for batch in map(save, batches) for each in batch}
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as threads:
        return {each.path: each for batch in threads.map(save, batches) for each in batch}


def _batches(files: list[Difference]) -> Iterator[list[Difference]]:
    start = size = 0
    for end, each in enumerate(files, 1):
        size += size_of(each)
        if size >= _BATCH_BYTES or end - start == BATCH or end == len(files):
            yield files[start:end]
            start, size = end, 0


def _save_batch(root: str, store: Store, flush: bool, files: list[Difference]) -> list[Difference]:
    read: list[tuple[Difference, bytes]] = []
    for folder, group in groupby(files, lambda each: each.path.rpartition("/")[0]):
        try:
            fd = open_folder(f"{root}/{folder}", start=root)
        except OSError:
            continue
        for each in group:
            data = _read(each.path.rpartition("/")[2], fd, size_of(each), flush)
            read += [] if data is None else [(each, data)]
        os.close(fd)
    ids = store.add_all([data for _, data in read])
    return [
        Difference(
            path, old, new and (new[MODE], content, len(data), new[INODE], new[CTIME]), found
        )
        for ((path, old, new, found), data), content in zip(read, ids, strict=True)
    ]


def _read(name: str, folder: int, size: int, flush: bool) -> bytes | None:
    with suppress(OSError), paths.closing_fd(os.open(name, OPEN_READ, dir_fd=folder)) as fd:
        if flush:
            _flush(fd)
        data = os.pread(fd, size, 0)
        while len(data) < size and (more := os.pread(fd, size - len(data), len(data))):
            data += more
        return data
    return None


def flush_recent(root: Path, snapshot: Snapshot, began: float) -> set[str]:
    """Flushes the files that were saved last before a run began, and returns their paths.

    Otherwise the user's next save of one could not be told from a write of the command's.
    A file that has changed since then is not returned, as that write may have counted no page.
    """
    oldest = int((began - DIRTY_FOR) * 1e9)
    recent = [
        (state[CTIME] or int(began * 1e9), folder, name)
        for folder, known in snapshot.folders.items()
        for name, state in known.items()
        if not 0 < state[CTIME] < oldest
        if stat.S_ISREG(state[MODE]) and state[SIZE] <= _EDITED_SIZE
    ]
    flushed: set[str] = set()
    for _, folder, name in sorted(recent)[-MOST_FLUSHED:]:
        path = os.path.join(folder, name)
        with suppress(OSError), paths.closing_fd(open_file(str(root), path)) as fd:
            _flush(fd)
            if os.fstat(fd).st_ctime < began - LAG:
                flushed.add(path)
    return flushed


def _flush(fd: int) -> None:
    libc().sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), _START_WRITING)


def has_room(store: Store, needed: int, cap: int) -> bool:
    """Says whether that many more bytes fit, if need be without older runs' checkpoints."""
    if store.size() + needed <= cap:
        return True
    from .garbage_collection import make_room

    return make_room(store, needed, cap)


def link_file(source: Path, target: Path) -> None:
    """Makes `target` a hard link to `source`, or else a copy, in one step."""
    with paths.replacing(target) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:  # Not every file system has hard links.
            shutil.copy(source, draft)


def _refusal(reason: str, files: list[Difference]) -> CrenelError:
    """Returns the error that stops the run, with the largest folders and the ways round."""
    by_top = Counter[str]()
    for each in files:
        by_top[each.path.partition("/")[0]] += size_of(each)
    largest = ", ".join(f"{name} ({size(total)})" for name, total in by_top.most_common(_NAMED))
    return CrenelError(
        f"the workspace cannot be checkpointed, so nothing was run: {reason}.\n"
        + f"The largest parts are {largest}.\n" * bool(largest)
        + "Leave a folder out with --leave-out PATH, make room (`crenel clean`, or "
        "checkpoints.max_store_mb in config.yaml), or do without undo: --no-checkpoints "
        "(not with --isolate)"
    )
