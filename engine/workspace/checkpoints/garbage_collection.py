"""Removes what no run needs from the store, and keeps the store under its cap."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path

from ...record.runs import is_alive
from ...record.schema import KEEP_MARK
from ...util import paths
from ...util.errors import CrenelError
from ...util.paths import modified
from ..isolated import copies
from ..private_folder import STARTING_SNAPSHOT
from .changes import UNREAD
from .history import History, histories_dir
from .snapshot import CONTENT, load_folders, snapshot_file
from .store import BATCH, Store

# A large file is kept for this many seconds, even past the cap.
LARGE_GRACE = 86400


def collect(cap: int) -> None:
    """Removes the checkpoints of runs that are gone, and the large files that pass the cap."""
    with closing(Store()) as store:
        _collect(store)
        _trim_large(store, cap)


def make_room(store: Store, needed: int, cap: int) -> bool:
    """Removes the oldest runs' checkpoints until `needed` bytes fit. Returns whether they do."""
    if needed > cap:
        return False
    _collect(store)
    oldest = sorted(filter(_may_be_evicted, _histories()), key=lambda each: modified(each.folder))
    batch = 1
    while oldest and store.size() + needed > cap:
        for history in oldest[:batch]:
            paths.remove_tree(history.folder)
        oldest, batch = oldest[batch:], batch * 2
        _collect(store)
    return store.size() + needed <= cap


def _histories() -> list[History]:
    return [History(folder.name) for folder in histories_dir().glob("[!.]*")]


def _is_under_way(history: History) -> bool:
    return paths.private_dir(history.run_id).exists() or is_alive(paths.run_dir(history.run_id))


def _may_be_evicted(history: History) -> bool:
    """Spares a run that is under way or kept, or whose work is or may yet be unapplied."""
    run_id = history.run_id
    if _is_under_way(history) or (paths.run_dir(run_id) / KEEP_MARK).exists():
        return False
    from ..apply.unapplied import has_unapplied_work
    from ..isolated.copies import copy_of

    return not (copy_of(run_id) or has_unapplied_work(run_id))


def _collect(store: Store) -> None:
    with store.writing(exclusive=True):
        needed = set(_needed())
        for file in store.large.glob(f"{UNREAD}*"):
            if file.name not in needed:
                file.unlink()
        _repack(store, needed)


def _needed() -> Iterator[str]:
    """Yields the contents that runs name, and removes the histories and snapshots of no run."""
    snapshots: set[Path] = set()
    for history in _histories():
        if not (_is_under_way(history) or paths.run_dir(history.run_id).exists()):
            paths.remove_tree(history.folder)
            continue
        with suppress(CrenelError):
            snapshots.add(snapshot_file(history.workspace))
        yield from history.contents()
    for file in snapshot_file(Path()).parent.glob("*"):
        if file not in snapshots:
            file.unlink(missing_ok=True)
    starting = paths.private_dir("").glob(f"*/{STARTING_SNAPSHOT}")
    for file in (*snapshots, *starting, *copies.snapshot_files()):
        for known in load_folders(file).values():
            yield from (state[CONTENT] for state in known.values())


def _repack(store: Store, needed: set[str]) -> None:
    """Rewrites each pack that holds anything else, one at a time, so that it takes little room."""
    kept: dict[str, list[tuple[bytes, int, int]]] = {}
    dropped: list[tuple[bytes]] = []
    for key, pack, start, size in store.index.execute("SELECT * FROM contents").fetchall():
        if key.hex() in needed:
            kept.setdefault(pack, []).append((key, start, size))
        else:
            dropped.append((key,))
    with store.index:
        store.index.executemany("DELETE FROM contents WHERE id = ?", dropped)
    sizes = {file.name: file.stat().st_size for file in store.packs.iterdir()}
    store.start_pack()
    for pack in sorted(sizes, key=lambda pack: pack in kept):
        contents = kept.get(pack, [])
        if not contents or sum(size for _, _, size in contents) < sizes[pack]:
            for batch in batched(contents, BATCH):
                store.append({key: store.read_at(pack, start, size) for key, start, size in batch})
            store.commit()
            store.sync()
            (store.packs / pack).unlink()


def _trim_large(store: Store, cap: int) -> None:
    found = {file: os.lstat(file) for file in store.large.glob("*")}
    total = 0
    for file in sorted(found, key=lambda file: found[file].st_ctime, reverse=True):
        total += found[file].st_size
        is_draft = file.name.startswith(".")
        if (total > cap or is_draft) and found[file].st_ctime < time.time() - LARGE_GRACE:
            file.unlink(missing_ok=True)
