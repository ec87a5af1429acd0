"""Trees reach a real server's volume, and its changes come back."""

import errno
import mmap
import os
import select
import shutil
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from crenel.engine.guest.transfer.wire import BLOCK_SIZE
from crenel.engine.workspace.transfer.client import TransferError, TransferLost, Tree
from crenel.engine.workspace.watcher import InotifyWatcher
from support.transfer import snapshot, write

NO_WATCHES = "inotify.WATCH_LIMIT = 0"
NO_INSTANCE = "inotify.os.O_NONBLOCK = -1"


def enter_deep(root, depth, make):
    fd = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        if make:
            os.mkdir("d" * 49, dir_fd=fd)
        fd, outer = os.open("d" * 49, os.O_RDONLY, dir_fd=fd), fd
        os.close(outer)
    return fd


def fill(root):
    odd = os.fsdecode(b"caf\xe9 \n-")
    write(root, {"a/b/c": "text", odd: "odd", "empty": "", "big": os.urandom(BLOCK_SIZE * 5 + 7)})
    write(root, {"closed/inner/secret": "s", "fixed/file": "f", "run": "#!/bin/sh"})
    (root / "hollow").mkdir()
    (root / "link").symlink_to("/nowhere/at all")
    os.utime(root / "a/b/c", ns=(0, 1_234_567_890_123_456_789))
    modes = {"run": 0o755, "closed/inner/secret": 0, "closed/inner": 0, "closed": 0, "fixed": 0o555}
    for name, mode in modes.items():
        (root / name).chmod(mode)


def test_all_kinds_of_entry_travel_both_ways(pair):
    fill(pair.host)
    os.mkfifo(pair.host / "pipe")
    assert pair.send().skipped == []
    assert snapshot(pair.host, folder_times=True) == snapshot(pair.guest, folder_times=True)
    assert pair.pull() == []
    fill(pair.guest / "again")
    pair.pull()
    assert snapshot(pair.host, folder_times=True) == snapshot(pair.guest, folder_times=True)
    (pair.guest / "again").rename(pair.guest / "a/moved")
    (pair.guest / "fixed").rename(pair.guest / "renamed")
    pair.pull()
    pair.assert_equal()


def test_paths_may_be_longer_than_the_kernel_takes(pair):
    os.close(enter_deep(pair.host, 100, make=True))
    pair.send()
    deep = enter_deep(pair.guest, 100, make=False)
    os.symlink("text", "link", dir_fd=deep)
    os.close(enter_deep(f"/proc/self/fd/{deep}", 70, make=True))
    os.close(deep)
    assert [reason for _, reason in pair.client.pull().skipped] == ["a path in it is too long"]
    deep = enter_deep(pair.host, 100, make=False)
    assert os.readlink("link", dir_fd=deep) == "text"
    os.close(deep)


def test_holes_stay_holes_and_text_is_compressed(pair):
    def make(root):
        with open(root / "disk", "wb") as file:
            file.seek(1 << 33)
            file.write(b"middle")
            file.truncate(1 << 36)
        write(root, {"text": "a line of text\n" * 100_000})

    def check(root):
        assert (found := (root / "disk").stat()).st_size == 1 << 36
        assert found.st_blocks * 512 <= 2 * BLOCK_SIZE
        with open(root / "disk", "rb") as file:
            assert os.pread(file.fileno(), 8, (1 << 33) - 1) == b"\0middle\0"

    make(pair.host)
    assert pair.traffic(pair.send) < 50_000
    check(pair.guest)
    (pair.guest / "new").mkdir()
    make(pair.guest / "new")
    assert pair.traffic(pair.client.pull) < 50_000
    check(pair.host / "new")


def test_a_file_of_the_final_batch_can_still_change(pair):
    pair.send(final_names=["late"])
    write(pair.guest / "late", {"big": os.urandom(BLOCK_SIZE * 3), "small": "text"})
    pair.pull(final=True)
    write(pair.guest / "late", {"big": bytes(BLOCK_SIZE * 3), "small": bytes(4)})
    pair.pull(final=True)
    pair.assert_equal()


def test_appends_and_renames_cost_only_the_change(pair):
    write(pair.host, {f"src/{n}/file": os.urandom(20_000) for n in range(50)})
    write(pair.host, {"log": os.urandom(BLOCK_SIZE * 20)})
    pair.send()
    with open(pair.guest / "log", "ab") as log:
        log.write(b"one more line\n")
    (pair.guest / "log").rename(pair.guest / "log.1")
    write(pair.guest, {"log": "new", "src/7/file": "changed"})
    (pair.guest / "lib").mkdir()
    (pair.guest / "src").rename(pair.guest / "lib/src")
    assert pair.traffic(pair.client.pull) < 5000
    pair.assert_equal()
    write(pair.guest, {"lib/src/9/file": "still watched"})
    assert pair.pull() == ["lib/src/9/file"]


def test_a_pull_looks_only_where_something_changed(replicate, tmp_path):
    log = tmp_path / "looks"
    pair = replicate(
        f"import os; log, lstat = open({str(log)!r}, 'ab', 0), os.lstat\n"
        "os.lstat = lambda *a, **k: (log.write(b'.'), lstat(*a, **k))[1]"
    )
    write(pair.host, {f"{n // 10}/{n}": "x" for n in range(1000)})
    pair.send()
    write(pair.guest, {"5/55": "y"})
    log.write_bytes(b"")
    assert pair.pull() == ["5/55"]
    assert 0 < log.stat().st_size < 50


def test_a_file_is_sent_whole_if_the_host_has_changed_or_linked_it(pair):
    write(pair.host, {name: os.urandom(BLOCK_SIZE * 2) for name in ("edited", "linked")})
    pair.send()
    os.link(pair.host / "linked", other := pair.folder / "other name")
    kept = other.read_bytes()
    for name in ("linked", "edited"):
        write(pair.host, {"edited": "by the host"} if name == "edited" else {})
        with open(pair.guest / name, "ab") as file:
            file.write(b"more")
        assert pair.pull() == [name]
        pair.assert_equal()
    assert other.read_bytes() == kept


def test_a_write_through_one_hard_link_reaches_all_names(pair):
    write(pair.host, {"a/one": "old", "b/keep": ""})
    pair.send()
    os.link(pair.guest / "a/one", pair.guest / "b/two")
    pair.pull()
    write(pair.guest, {"b/two": "new"})
    assert pair.pull() == ["a/one", "b/two"]


@pytest.mark.parametrize("setup", ["", NO_WATCHES])
def test_writes_through_a_mapping_come_back(replicate, setup):
    pair = replicate(setup + "\nentry_writer.settled_time = lambda found: 1")
    write(pair.host, {"db": b"-" * 8192})
    pair.send()
    with open(pair.guest / "db", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for letter in b"abc":
            before = (pair.guest / "db").stat().st_ctime_ns
            while (pair.folder.touch(), pair.folder.stat().st_ctime_ns)[1] <= before:
                pass
            mapped[0] = letter
            pair.pull()
            is_tmpfs = os.statvfs(pair.guest).f_fsid == os.statvfs("/dev/shm").f_fsid
            assert setup or is_tmpfs or (pair.host / "db").read_bytes()[0] == letter
        mapped[0] = ord("z")
    pair.pull(final=bool(setup))
    pair.assert_equal()


@pytest.mark.parametrize("setup", ["", NO_WATCHES, NO_INSTANCE])
def test_the_server_tells_of_changes_and_quick_edits_are_not_missed(replicate, setup):
    pair = replicate(setup)
    write(pair.host, {"a/file": "--"})
    pair.send()
    assert not pair.client.has_changes()
    write(pair.guest, {"a/new": ""})
    select.select([pair.client], [], [])
    assert pair.client.has_changes()
    for number in range(10, 60):
        write(pair.guest, {"a/file": str(number)})
        os.utime(pair.guest / "a/file", ns=(5, 5))
        pair.pull()
        assert (pair.host / "a/file").read_text() == str(number)
    assert not pair.client.has_changes()


def test_lost_events_lead_to_a_rescan(replicate):
    pair = replicate("server._PAUSE = 1000")
    write(pair.host, {"a/file": "old", "noise": ""})
    pair.send()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        os.close(os.open(pair.guest / "noise", os.O_RDONLY))
    write(pair.guest, {"a/file": "new"})
    assert pair.pull() == ["a/file"]


def test_files_may_change_and_vanish_while_they_are_read(pair):
    pair.send()
    script = """for n in $(seq 30); do mkdir -p d/e; head -c 600000 /dev/urandom >d/e/f; mv d m$n
        : >m$n/e/f; echo $n >>log; rm -rf m$((n - 2)) x; ln -s / x; rm x; mkdir x; done"""
    with subprocess.Popen(["sh", "-c", script], cwd=pair.guest) as command:
        while command.poll() is None:
            pair.pull()
    pair.pull()
    pair.assert_equal()


def test_some_folders_wait_for_the_final_batch_and_some_never_come(pair):
    write(
        pair.host, {"x/node_modules/a": "", "kept/node_modules/a": "", "cache/a": "", "out/a": ""}
    )
    pair.send(
        final_names=["node_modules"],
        final_marks=["CACHEDIR.TAG"],
        final_paths=["out"],
        step_paths=["kept/node_modules"],
        stays=["cache"],
    )
    names = "x/node_modules/a", "kept/node_modules/a", "cache/a", "out/a", "target/CACHEDIR.TAG"
    write(pair.guest, dict.fromkeys(names, "new"))
    assert pair.pull() == ["kept/node_modules/a", "target"]
    assert pair.pull(final=True) == ["out/a", "target/CACHEDIR.TAG", "x/node_modules/a"]


def test_the_final_batch_brings_new_folders_whole_or_file_by_file(pair):
    pair.send(skip=lambda path, _: path == "guarded/key")
    write(pair.host, {"guarded/key": "mine"})
    pair.client.push([pair.host])
    for side in (pair.host, pair.guest):
        shutil.rmtree(side / "guarded")
    pair.pull()
    write(pair.host, {"both/hosts": "stays"})
    files = {"new/a": "a", "new/in/b": "b", "new/empty": "", "both/c": "c", "guarded/d": "d"}
    write(pair.guest, {**files, "guarded/key": "theirs"})
    outcome = pair.client.pull(final=True)
    assert outcome.skipped == [(pair.host / "guarded/key", "it is excluded")]
    assert {str(pair.host / name) for name in files} <= {*outcome.changed}
    assert not os.listdir(pair.folder / "staging/staged")
    assert (pair.host / "both/hosts").read_text() == "stays"
    (pair.host / "both/hosts").unlink()
    (pair.guest / "guarded/key").unlink()
    pair.assert_equal()


def test_single_files_are_written_in_place_and_read_only_trees_only_go_out(pair):
    write(pair.host, {"one": "first", "fixed/a": "a"})
    trees = [
        Tree(pair.host / "one", "m/1", True),
        Tree(pair.host / "fixed", "m/2"),
        Tree(None, "3"),
    ]
    pair.client.send(trees)
    inodes = [(pair.host / "one").stat().st_ino, (pair.volume / "m/1").stat().st_ino]
    write(pair.volume, {"m/1": "two", "m/2/b": "", "3/c": ""})
    assert pair.pull(final=True) == ["one"]
    assert (pair.host / "one").read_text() == "two"
    write(pair.host, {"one": "the third", "fixed/a": "changed"})
    assert len(pair.client.push([pair.host / "one", pair.host / "fixed/a"]).changed) == 2
    assert [(pair.volume / at).read_text() for at in ("m/1", "m/2/a")] == ["the third", "changed"]
    assert inodes == [(pair.host / "one").stat().st_ino, (pair.volume / "m/1").stat().st_ino]


def test_excluded_paths_are_not_read_written_moved_or_removed(pair):
    write(pair.host, {".env": "s", "a/key": "s", "a/plain": "p", "b/copy": "s", "b/plain": "p"})
    pair.send(
        placeholders={
            ".env": stat.S_IFREG | 0o600,
            "a/key": stat.S_IFREG,
            "x/y": stat.S_IFDIR | 0o755,
        },
        skip=lambda path, _: path == "b/copy",
    )
    assert {*snapshot(pair.guest)} == {
        "",
        *[".env", "a", "a/key", "a/plain", "b", "b/plain", "x", "x/y"],
    }
    assert (pair.guest / "a/key").stat()[:7:6] == (stat.S_IFREG, 0)
    write(pair.guest, {".env": "mine", "b/copy": "mine", "x/z": "z"})
    (pair.guest / "a").rename(pair.guest / "moved")
    assert pair.client.pull().skipped == [(pair.host / "b/copy", "it is excluded")]
    shutil.rmtree(pair.guest / "b")
    pair.client.pull(final=True)
    found = {path: it[2] for path, it in snapshot(pair.host).items() if it[2] is not None}
    secrets = dict.fromkeys([".env", "a/key", "b/copy"], b"s")
    assert found == secrets | {"moved/key": b"", "moved/plain": b"p", "x/z": b"z"}
    assert pair.client.push([pair.host]).changed == []


def test_a_push_has_no_echo_and_yields_to_the_command(pair):
    write(pair.host, {"both": "", "host": "", "gone/old": "", "gone/edited": ""})
    pair.send()
    write(pair.host, {"host": "host", "new/file": "host"})
    assert len(pair.client.push([pair.host]).changed) == 3
    assert pair.pull() == []
    write(pair.guest, {"both": "command", "gone/edited": "command", "new/file": "command"})
    write(pair.host, {"both": "host"})
    shutil.rmtree(pair.host / "gone")
    skipped = pair.client.push([pair.host / "both", pair.host / "gone/old"]).skipped
    assert sorted(path.name for path, _ in skipped) == ["both", "gone"]
    pair.pull()
    pair.assert_equal()
    found = {path: it[2] for path, it in snapshot(pair.host).items() if it[2] is not None}
    assert found == dict.fromkeys(["both", "gone/edited", "new/file"], b"command") | {
        "host": b"host"
    }


def test_the_commands_file_stays_if_the_host_has_removed_or_made_a_folder_there(pair):
    write(pair.host, {"a/b/old": "", "file": ""})
    pair.send()
    shutil.rmtree(pair.host / "a")
    (pair.host / "file").unlink()
    write(pair.host, {"file/inner": ""})
    write(pair.guest, {"a/b/new": "command", "file": "command"})
    pair.pull()
    assert pair.client.push([pair.host]).changed == []
    pair.assert_equal()
    assert snapshot(pair.host).keys() == {"", "a", "a/b", "a/b/new", "file"}


def test_what_the_host_has_added_to_a_removed_folder_stays(pair):
    write(pair.host, {"a/old": ""})
    pair.send()
    shutil.rmtree(pair.guest / "a")
    write(pair.host, {"a/b/new": "host"})
    pair.pull()
    pair.client.push([pair.host])
    assert snapshot(pair.guest).keys() == {"", "a", "a/b", "a/b/new"}


def test_half_the_watches_are_given_back_when_the_user_has_no_more(replicate):
    script = 'echo 8 >/proc/sys/user/max_inotify_watches && exec "$@"'
    pair = replicate(prefix=["unshare", "-Ur", "sh", "-c", script, "sh"])
    write(pair.host, {f"{number}/file": "old" for number in range(12)})
    pair.send()
    write(pair.guest, {f"{number}/file": "new" for number in range(12)})
    assert len(pair.pull()) == 12
    infos = Path(f"/proc/{pair.server.pid}/fdinfo").iterdir()
    watches = 0
    for info in infos:
        with suppress(FileNotFoundError):
            watches += info.read_text().count("inotify wd:")
    assert watches == 4


def test_the_server_follows_no_link_of_the_commands(pair):
    write(pair.folder, {"outside/file": "outside"})
    write(pair.host, {"a/file": "old", "b": "old"})
    pair.send()
    shutil.rmtree(pair.guest / "a")
    (pair.guest / "a").symlink_to(pair.folder / "outside")
    (pair.guest / "b").unlink()
    (pair.guest / "b").symlink_to(pair.folder / "outside/file")
    before = snapshot(pair.folder / "outside")
    write(pair.host, {"a/file": "new", "a/other": "new", "b": "new"})
    assert len(pair.client.push([pair.host]).skipped) == 3
    pair.pull()
    pair.assert_equal()
    assert (pair.host / "a").is_symlink() and snapshot(pair.folder / "outside") == before


def test_the_monitor_sees_only_real_names_and_objects_come_before_refs(pair):
    write(pair.host, {"HEAD": "", "objects/pack/keep": "", "objects/loose": "", "refs/main": ""})
    pair.send()
    watcher = InotifyWatcher()
    for folder in ("", "objects", "objects/pack", "refs"):
        watcher.add(str(pair.host / folder), important=True)
    (pair.guest / "objects/loose").unlink()
    names = "HEAD", "refs/main", "objects/pack/p.idx", "objects/pack/p.pack"
    write(pair.guest, dict.fromkeys(names, "new"))
    pair.pull()
    seen = [name for _, name, is_folder in watcher.read() if name and not is_folder]
    os.close(watcher.fds[0])
    assert seen == ["p.pack", "p.idx", "HEAD", "main", "loose"]


def test_objects_that_are_written_during_a_batch_come_with_their_ref(replicate):
    pair = replicate(
        "import os; open_file = entry_writer.EntryWriter._open\n"
        "def commit_first(self, folder, name):\n"
        "    if name == b'main':\n"
        "        os.chdir(sys.argv[1] + '/trees/work'); os.mkdir('objects/ab')\n"
        "        open('objects/ab/cd', 'w').close(); open('refs/main', 'w').write('abcd')\n"
        "    return open_file(self, folder, name)\n"
        "entry_writer.EntryWriter._open = commit_first"
    )
    write(pair.host, {"objects/info": "", "refs/main": ""})
    pair.send()
    write(pair.guest, {"refs/main": "1234"})
    assert pair.pull() == ["objects/ab", "objects/ab/cd", "refs/main"]


def test_a_stream_that_ends_midway_leaves_the_last_state(replicate):
    pair = replicate(
        "import os; from guest.transfer.wire import Wire\n"
        "Wire.end = lambda self, end=Wire.end: os._exit(0) if self._batch_bytes else end(self)"
    )
    write(pair.host, {"a": "old", "b": "old"})
    pair.send()
    before = snapshot(pair.host)
    (pair.guest / "a").unlink()
    write(pair.guest, {"b": "new", "c": os.urandom(BLOCK_SIZE * 8)})
    for _ in range(2):
        with pytest.raises(TransferLost, match="the connection has ended"):
            pair.pull()
    assert snapshot(pair.host) == before
    assert snapshot(pair.folder / "staging").keys() == {"", "empty", "staged"}


def test_a_refused_batch_changes_nothing_and_comes_again(replicate):
    pair = replicate(limit=2_000_000)
    write(pair.host, {"a/file": "old", "b": "old"})
    pair.send()
    before = snapshot(pair.host)
    (pair.guest / "a").rename(pair.guest / "moved")
    write(pair.guest, {"b": "new", "huge": os.urandom(20_000_000)})
    with pytest.raises(TransferError, match=r"changes back: they are larger than 2\.0 MB"):
        pair.pull()
    assert snapshot(pair.host) == before
    (pair.guest / "huge").unlink()
    pair.pull()
    pair.assert_equal()


def test_a_batch_that_a_disk_fault_cuts_short_is_made_good_whatever_follows(pair, monkeypatch):
    write(pair.host, {"src/app": "app", "notes": "old"})
    pair.send()
    (pair.guest / "src").rename(pair.guest / "lib")
    write(pair.guest, {"draft": "draft", "notes": "new", "objects/first": "first"})
    rename = os.rename

    def failing(old, new, **folders):
        if new == b"notes":
            raise OSError(errno.EIO, "Input/output error")
        rename(old, new, **folders)

    with monkeypatch.context() as patch, pytest.raises(TransferError, match="Input/output"):
        patch.setattr(os, "rename", failing)
        pair.pull()
    assert (pair.host / "lib/app").exists() and (pair.host / "objects/first").exists()
    (pair.guest / "lib").rename(pair.guest / "src")
    (pair.guest / "objects/first").unlink()
    pair.pull()
    pair.assert_equal()


def test_the_sources_come_back_even_if_the_final_batch_is_too_large(replicate):
    pair = replicate(limit=100_000)
    pair.send(final_names=["out"])
    write(pair.guest, {"source": "work", "out/a": "a", "out/huge": os.urandom(200_000)})
    with pytest.raises(TransferError, match="larger than 100 kB"):
        pair.pull(final=True)
    assert snapshot(pair.host).keys() == {"", "source", "out"}
    assert not os.listdir(pair.folder / "staging/staged")


def test_a_batch_never_fills_the_hosts_disk(pair, monkeypatch):
    pair.send()
    write(pair.guest, {"big": os.urandom(10_000_000)})
    monkeypatch.setattr("crenel.engine.workspace.transfer.limits.RESERVE", 10**15)
    with pytest.raises(TransferError, match="free on the disk of Crenel's state folder"):
        pair.pull()
    assert os.listdir(pair.host) == []


def test_a_full_volume_is_named(replicate):
    script = 'for volume; do :; done; mount -t tmpfs -o size=1m tmpfs "$volume" && exec "$@"'
    pair = replicate(prefix=["unshare", "-Urm", "sh", "-c", script, "sh"])
    pair.send()
    write(pair.host, {"big": os.urandom(8_000_000)})
    with pytest.raises(TransferError, match="to the sandbox: in its volume, the disk is full"):
        pair.client.push([pair.host])
    write(pair.host, {"big": "small"})
    assert len(pair.client.push([pair.host]).changed) == 1
    write(pair.host, {"big": os.urandom(8_000_000)})
    with pytest.raises(TransferError, match="in its volume, the disk is full"):
        pair.client.send([Tree(pair.host, "second")])


def test_a_tree_may_lie_on_another_disk_than_the_staging_folder(pair):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        pair.host = Path(folder).resolve()
        write(pair.host, {"a/file": "old", "b": "old"})
        pair.send()
        (pair.guest / "a").rename(pair.guest / "moved")
        write(pair.guest, {"b": "new"})
        pair.pull()
        write(pair.guest, {"late/c": "new", "late/empty": ""})
        pair.pull(final=True)
        pair.assert_equal()
