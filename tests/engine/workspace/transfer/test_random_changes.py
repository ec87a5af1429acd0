"""Whatever is done to the files at either end, both ends then hold the same."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.guest.transfer.wire import BLOCK_SIZE
from support.transfer import Replicated, snapshot, write

EXAMPLES = int(os.environ.get("CRENEL_TEST_EXAMPLES", "12"))
START = {"a/a/a": "1", "a/b": b"big" * BLOCK_SIZE, "b/a": "2", "b/late/a": "3", "c": "4"}

paths = st.lists(st.sampled_from(["a", "a", "b", "b", "c", "late"]), min_size=1, max_size=3).map(
    "/".join
)
sizes = st.sampled_from([0, 1, 5, BLOCK_SIZE, BLOCK_SIZE + 1, 3 * BLOCK_SIZE])
operations = st.one_of(
    st.tuples(st.sampled_from(["write", "append", "truncate", "edit", "zero"]), paths, sizes),
    st.tuples(st.sampled_from(["rename", "rename", "swap", "symlink", "link"]), paths, paths),
    st.tuples(st.sampled_from(["mkdir", "remove", "touch"]), paths, st.none()),
    st.tuples(st.just("chmod"), paths, st.sampled_from([0, 0o444, 0o555, 0o700, 0o755])),
)
steps = st.lists(st.lists(operations, max_size=8), min_size=1, max_size=5)


def perform(root, operation, links=True):
    name, path, argument = operation
    path = root / path
    other = root / argument if isinstance(argument, str) else path
    if any(os.path.islink(each) for each in (*path.parents, *other.parents)):
        return
    if os.path.islink(path) and name not in ("rename", "swap", "remove"):
        return
    with suppress(OSError):
        match name:
            case "write":
                write(root, {path: os.urandom(argument)})
            case "append":
                with open(path, "ab") as file:
                    file.write(os.urandom(argument))
            case "truncate":
                os.truncate(path, argument)
            case "edit" | "zero":
                before = path.stat()
                with open(path, "r+b") as file:
                    file.seek(at := min(argument, max(before.st_size - 1, 0)))
                    file.write(os.urandom(1) if name == "edit" else bytes(before.st_size - at))
                if links:  # Only the guest notices a change that keeps both size and time.
                    os.utime(path, ns=(before.st_mtime_ns,) * 2)
            case "rename":
                path.rename(other)
            case "swap":
                path.rename(root / "spare")
                other.rename(path)
                (root / "spare").rename(other)
            case "symlink":
                path.symlink_to(argument)
            case "link" if links:
                os.link(path, other, follow_symlinks=False)
            case "mkdir":
                path.mkdir(parents=True)
            case "remove":
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            case "touch":
                os.utime(path, ns=(123456789, 123456789))
            case "chmod":
                path.chmod(argument)


def started(setup="", **fields):
    pair = Replicated(Path(tempfile.mkdtemp()).resolve(), setup)
    write(pair.host, START)
    pair.send(**fields)
    return pair


@pytest.mark.parametrize("watches", [1000, 2, 0])
@settings(max_examples=EXAMPLES)
@given(steps)
def test_every_pull_brings_all_changes(watches, steps):
    pair = started(f"inotify.WATCH_LIMIT = {watches}")
    try:
        for step in steps:
            for operation in step:
                perform(pair.guest, operation)
            # A write through a hard link that is then removed leaves no event for the other name.
            pair.pull(final=any(name == "link" for each in steps for name, _, _ in each))
            pair.assert_equal()
            assert pair.traffic(lambda: pair.client.push([pair.host])) == 0
        assert pair.pull(final=True) == []
        assert snapshot(pair.host, folder_times=True) == snapshot(pair.guest, folder_times=True)
    finally:
        pair.close()


@settings(max_examples=EXAMPLES)
@given(steps)
def test_the_final_pull_brings_the_folders_that_waited(steps):
    pair = started(final_names=["late"])
    try:
        for step in steps:
            for operation in step:
                perform(pair.guest, operation)
            pair.pull()
        pair.pull(final=True)
        pair.assert_equal()
    finally:
        pair.close()


@settings(max_examples=EXAMPLES)
@given(
    st.lists(st.lists(st.tuples(st.booleans(), operations), max_size=8), max_size=4), st.booleans()
)
def test_changes_at_both_ends_meet_and_the_commands_files_stay(steps, pulls_first):
    pair = started()
    try:
        for step in steps:
            before = snapshot(pair.guest)
            for is_guest, operation in step:
                perform(pair.guest if is_guest else pair.host, operation, links=False)
            written = snapshot(pair.guest).items()
            written = {at: it for at, it in written if it[2] is not None and before.get(at) != it}
            if pulls_first:
                pair.client.pull()
            for _ in range(2):
                pair.client.push([pair.host])
                pair.client.pull()
            assert written.items() <= snapshot(pair.guest).items()
            pair.assert_equal()
    finally:
        pair.close()
