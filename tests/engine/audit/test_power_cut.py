"""What a power cut can leave. The disk is a model: it holds what was synced, and any more."""

import os
import queue
import random
import runpy
import shutil
import threading
from pathlib import Path

import pytest

from crenel.engine.audit.verify import verify_run
from crenel.engine.record.chain import fsync as disk
from crenel.engine.record.chain import writer
from crenel.engine.record.schema import DATABASE, JSONL_FILES, LOGS, METADATA
from crenel.engine.util.errors import CrenelError
from support import records
from support.audit import replace_in, snapshot, sql


@pytest.fixture
def synced(monkeypatch):
    """The size that each file had when it was last synced."""
    sizes, fsync = {}, os.fsync

    def noting(descriptor):
        size = os.fstat(descriptor).st_size
        fsync(descriptor)
        sizes[Path(os.readlink(f"/proc/self/fd/{descriptor}")).name] = size

    monkeypatch.setattr(os, "fsync", noting)
    return sizes


def after_a_cut(folder, synced, copy, chance):
    """The worst order: the database is all there, and the files only as far as they must be."""
    shutil.copytree(folder, copy)
    for name in (*JSONL_FILES, METADATA):
        content = (copy / name).read_bytes()
        kept = chance.randint(min(synced.get(name, 0), len(content)), len(content))
        zeros = bytes(chance.choice((0, len(content) - kept)))
        (copy / name).write_bytes(content[:kept] + zeros)
    return copy


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_after_any_transaction_never_reads_as_tampering(seed, synced, monkeypatch, tmp_path):
    chance, reports, store = random.Random(seed), [], writer.ChainWriter._store
    recorder = records.start_run()

    def store_and_cut(self, attestation):
        store(self, attestation)
        copy = tmp_path / str(len(reports)) / recorder.folder.name
        reports.append(verify_run(after_a_cut(recorder.folder, dict(synced), copy, chance)))

    monkeypatch.setattr(writer.ChainWriter, "_store", store_and_cut)
    for _ in range(3):
        records.fill(recorder)
        recorder.checkpoint()
    recorder.close(0, "command")
    assert [report.verdict for report in reports] == ["unsealed"] * (len(reports) - 1) + ["intact"]
    assert any(report.lost_entries for report in reports)


def test_a_slow_disk_delays_the_signature_and_not_the_writer(monkeypatch):
    recorder, steps, released = records.start_run(), queue.Queue(), threading.Event()
    monkeypatch.setattr(disk, "sync_files", lambda *_: released.wait(60))
    recorder.console("stdout", b"before\n")
    recorder._appender.checkpoint(steps.put)
    waited_for = verify_run(recorder.folder).entries
    recorder.console("stdout", b"meanwhile\n")
    recorder.flush()
    recorder.exchange(records.exchange())
    assert verify_run(recorder.folder).signed_seq == 1
    released.set()
    steps.get(timeout=60)()
    report = verify_run(recorder.folder)
    assert (report.verdict, report.signed_seq) == ("unsealed", waited_for)
    assert report.lost_entries == 0
    recorder.close(0, "command")
    assert verify_run(recorder.folder).verdict == "intact"


def test_bytes_that_the_disk_refuses_are_never_signed(monkeypatch):
    def refuse(_):
        raise OSError(5, "Input/output error")

    recorder = records.start_run()
    monkeypatch.setattr(os, "fsync", refuse)
    recorder.close(0, "command")
    assert recorder.failure == "Input/output error"
    assert verify_run(recorder.folder).verdict == "unsealed"


@pytest.fixture
def crashed():
    recorder = records.start_run()
    recorder.console("stdout", b"signed\n")
    recorder.checkpoint()
    recorder.console("stdout", b"later\n")
    recorder.flush()
    recorder._appender._abandon()
    recorder._unlock()
    return recorder.folder


def test_lost_bytes_are_named_in_the_report(crashed, crenel):
    replace_in(crashed / LOGS, b"later", bytes(5))
    result = crenel("audit")
    assert result.returncode == 3
    assert "1 more entries, never signed, have lost bytes" in result.stdout
    second_verifier = runpy.run_path(str(Path(__file__).with_name("independent_verifier.py")))
    assert second_verifier["verdict"](crashed, "") == 3


@pytest.mark.parametrize(("old", "new"), [(b"signed", bytes(6)), (b"later", b"LATER")])
def test_lost_signed_bytes_and_changed_unsigned_ones_are_tampering(crashed, old, new):
    replace_in(crashed / LOGS, old, new)
    assert verify_run(crashed).verdict == "tampered"


@pytest.mark.parametrize("left", ["nothing", "zeros", "first page"])
def test_a_cut_before_the_first_sync_leaves_nothing_to_verify(left, tmp_path):
    recorder = records.start_run()
    copy = shutil.copytree(recorder.folder, tmp_path / recorder.folder.name)
    recorder.close(0, "command")
    (copy / disk.LOG).write_bytes(bytes(100))
    if left != "first page":
        (copy / DATABASE).write_bytes(bytes(4096 if left == "zeros" else 0))
    before = snapshot(copy)
    with pytest.raises(CrenelError, match="holds nothing"):
        verify_run(copy)
    assert snapshot(copy) == before


def test_syncing_keeps_the_writers_lock_on_its_database():
    recorder = records.start_run()
    records.fill(recorder)
    recorder.checkpoint()
    inode = (recorder.folder / DATABASE).stat().st_ino
    assert any(f":{inode} " in line for line in Path("/proc/locks").read_text().splitlines())
    recorder.close(0, "command")
    assert sql(recorder.folder, "PRAGMA journal_mode") == [("delete",)]
