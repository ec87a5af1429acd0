"""Takes the checkpoint that comes before a run's command."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from ...util import paths
from ...util.disk_usage import size
from ...util.errors import CrenelError
from ..private_folder import STARTING_SNAPSHOT
from .history import History
from .save_files import save_files, size_of, to_read
from .snapshot import Difference, Snapshot, snapshot_file
from .store import Store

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
    files: list[Difference] = []
    try:
        with store.writing():
            history.create(workspace)
            if shared.exists():
                _link(shared, own)
        snapshot = Snapshot(workspace, own, excluded)
        differences, _ = snapshot.compare((), everything=True)
        files = to_read(differences)
        needed = sum(map(size_of, files))
        if needed and not has_room(store, needed, cap):
            raise _refusal(f"its {size(needed)} do not fit under the cap of {size(cap)}", files)
        if needed > _SLOW:
            say(f"saving {size(needed)} of files for `crenel undo`; later runs reuse them")
        if differences or not own.exists():
            with store.writing():
                saved = save_files(workspace, files, store)
                store.commit()
                snapshot.apply((each.path, saved.get(each.path, each).new) for each in differences)
                snapshot.save(own)
                _link(own, shared)
    except OSError as error:
        from .garbage_collection import collect

        with suppress(OSError, CrenelError):  # What was written so far must not fill the disk.
            collect(cap)
        raise _refusal(f"{store.folder} cannot be written: {error.strerror}", files) from None
    return snapshot


def has_room(store: Store, needed: int, cap: int) -> bool:
    """Says whether that many more bytes fit, if need be without older runs' checkpoints."""
    if store.size() + needed <= cap:
        return True
    from .garbage_collection import make_room

    return make_room(store, needed, cap)


def _link(source: Path, target: Path) -> None:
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
        "checkpoints.max_store_mb in config.yaml), or do without undo: --no-checkpoints"
    )
