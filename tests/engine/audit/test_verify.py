import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from crenel.engine.audit import entries
from crenel.engine.audit.stored_run import open_run
from crenel.engine.audit.verify import TrustRoots, verify_run
from crenel.engine.record.chain import format
from crenel.engine.util.errors import CrenelError
from support import records
from support.audit import cut_back, replace_in, rewrite, snapshot, sql, varied_run

RECORD_FILES = {*format.FILES, "logs.db"}
WRITER = """
import select, sys
from support import records
recorder = records.start_run()
records.fill(recorder)
recorder.checkpoint()
recorder.console("stdout", b"not signed yet\\n")
recorder.flush()
print(recorder.folder, flush=True)
sys.stdin.readline()
for round in range(20_000):
    recorder.exchange(records.exchange())
    recorder.checkpoint() if round % 50 == 0 else recorder.flush()
    if select.select([sys.stdin], [], [], 0.001)[0]:
        break
recorder.close(0, "command")
"""


@pytest.fixture
def folder():
    return records.sample_run().folder


@contextmanager
def writer():
    """A recorder in another process. A line starts a stream of requests; the end of input seals."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    tests = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", WRITER], cwd=tests, **options) as process:
        yield process, Path(process.stdout.readline().strip())


@pytest.fixture
def crashed():
    with writer() as (process, folder):
        process.send_signal(signal.SIGKILL)
    assert (folder / "logs.db-wal").stat().st_size
    return folder


def test_a_sealed_run_is_intact_and_has_six_files(folder):
    before = snapshot(folder)
    report = verify_run(folder)
    assert (report.verdict, report.exit_code, report.signed_seq) == ("intact", 0, report.entries)
    assert snapshot(folder) == before
    assert set(before[0]) == RECORD_FILES


def test_the_first_bad_line_is_named(folder):
    replace_in(folder / "network.jsonl", b'"status":401', b'"status":200')
    replace_in(folder / "network.jsonl", b'"status":403', b'"status":200')
    problem = verify_run(folder).problem
    assert (problem.file, problem.line) == ("network.jsonl", 2)
    assert entries.detail(folder, problem.seq).entry.summary == "GET a.test/admin 401"


@pytest.mark.parametrize("column", format.ChainEntry._fields[1:])
def test_every_column_of_every_entry_is_covered(column, folder):
    for seq, value in sql(folder, f"SELECT seq, {column} FROM entries"):
        update = f"UPDATE entries SET {column} = ? WHERE seq = {seq}"
        sql(folder, update, value + (1 if isinstance(value, int) else "0"))
        assert verify_run(folder).problem.seq == seq
        sql(folder, update, value)
    assert verify_run(folder).verdict == "intact"


@pytest.mark.parametrize(
    "statements",
    [
        "ALTER TABLE entries RENAME TO kept; CREATE VIEW entries AS SELECT * FROM kept",
        "DROP TABLE entries; CREATE VIEW entries AS"
        " WITH RECURSIVE endless(seq) AS (SELECT 1 UNION ALL SELECT 1 FROM endless)"
        " SELECT * FROM endless",
        "CREATE TRIGGER quiet AFTER INSERT ON entries BEGIN DELETE FROM entries; END",
        "CREATE TABLE notes (text)",
        "CREATE INDEX by_type ON entries (type)",
        "ALTER TABLE entries ADD COLUMN note",
        "DROP TABLE attestations",
        "DELETE FROM attestations",
        "DELETE FROM attestations; DELETE FROM entries",
        "DELETE FROM attestations WHERE number = 1",
        "DELETE FROM entries WHERE seq = (SELECT max(seq) FROM entries)",
        "INSERT INTO run SELECT * FROM run",
        "UPDATE run SET binding = replace(binding, 'make', 'true')",
        "UPDATE run SET binding = binding || ' '",
        "UPDATE run SET public_key = 'no key'",
        "UPDATE run SET salt = NULL",
        "UPDATE entries SET summary = CAST(x'ff' AS TEXT) WHERE seq = 2",
        "UPDATE entries SET summary = hex(zeroblob(1000000)) WHERE seq = 2",
        "UPDATE entries SET size = 1e30 WHERE seq = 2",
        "UPDATE attestations SET signature = upper(signature) WHERE kind = 'seal'",
        "PRAGMA user_version = 0",
    ],
)
def test_a_forged_database_gets_a_verdict(statements, folder):
    for statement in statements.replace("; END", "\0").split("; "):
        sql(folder, statement.replace("\0", "; END"))
    assert verify_run(folder).verdict == "tampered"


@pytest.mark.parametrize("name", sorted(RECORD_FILES))
@pytest.mark.parametrize("stand_in", [os.mkdir, os.mkfifo, Path.touch, Path.exists])
def test_a_file_that_is_replaced_or_missing_gets_a_verdict(name, stand_in):
    folder = varied_run(Random(0))
    (folder / name).unlink()
    stand_in(folder / name)
    report = verify_run(folder)
    assert report.verdict == "tampered"
    assert name in report.problem.message


def test_an_empty_file_may_not_be_removed():
    recorder = records.start_run()
    recorder.close(0, "command")
    assert verify_run(recorder.folder).verdict == "intact"
    (recorder.folder / "network.jsonl").unlink()
    assert verify_run(recorder.folder).problem.message == "network.jsonl is missing"


def test_a_value_of_the_wrong_type_is_named(folder):
    sql(folder, "UPDATE entries SET size = 'large' WHERE seq = 3")
    assert verify_run(folder).problem.message == "entry 3 holds a value of the wrong type"


def test_a_line_added_after_the_seal_is_named(folder):
    with (folder / "logs.jsonl").open("ab") as file:
        file.write(b"{}\n")
    assert verify_run(folder).problem.message == "logs.jsonl line 4 was added after the seal"


def test_a_record_moved_to_another_id_fails(folder):
    moved = folder.rename(folder.with_name("run_" + "0" * 32))
    assert "another run" in verify_run(moved).problem.message
    sql(moved, "UPDATE run SET id = ?", "0" * 32)
    assert verify_run(moved).problem.seq == 1


def test_a_rewrite_under_another_key_is_untrusted(folder):
    rewrite(folder, Ed25519PrivateKey.generate())
    report = verify_run(folder)
    assert (report.verdict, report.exit_code) == ("untrusted", 4)
    assert verify_run(folder, roots=TrustRoots([report.signer])).verdict == "intact"


def test_a_run_cut_back_to_a_checkpoint_is_unsealed(folder):
    cut_back(folder, 1)
    report = verify_run(folder)
    assert (report.verdict, report.exit_code, report.signed_seq) == ("unsealed", 3, 1)


def test_a_newer_format_is_neither_intact_nor_tampered(folder):
    sql(folder, f"PRAGMA user_version = {format.VERSION + 1}")
    with pytest.raises(CrenelError, match="Upgrade Crenel"):
        verify_run(folder)


def test_a_running_run_is_unsealed_until_it_is_intact():
    with writer() as (process, folder):
        first = verify_run(folder)
        assert (first.verdict, first.running) == ("unsealed", True)
        process.stdin.write("\n")
        process.stdin.flush()
        while (report := verify_run(folder)).entries < 600:
            assert report.verdict == "unsealed", report.problem
        process.stdin.close()
        while process.poll() is None:
            assert verify_run(folder).problem is None
    assert verify_run(folder).verdict == "intact"


@pytest.mark.parametrize("lost", [None, "logs.db-shm"])
def test_a_crashed_run_is_unsealed_and_stays_as_it_is(lost, crashed):
    for name, torn in (("logs.jsonl", b'{"timest'), ("logs.db-wal", b"\1" * 5000)):
        with (crashed / name).open("ab") as file:
            file.write(torn)
    if lost:
        (crashed / lost).unlink()
    before = snapshot(crashed)
    report = verify_run(crashed)
    assert (report.verdict, report.running, report.uncovered_bytes) == ("unsealed", False, 8)
    assert report.entries == report.signed_seq + 1
    assert entries.page(crashed)[-1].summary == "not signed yet"
    assert snapshot(crashed) == before


def test_a_crashed_run_that_was_edited_is_tampered(crashed):
    replace_in(crashed / "logs.jsonl", b"Starting", b"Stopping")
    assert verify_run(crashed).verdict == "tampered"


def test_read_only_copies_verify(folder, crashed, tmp_path):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap makes the read-only mount")
    for source, code in ((folder, 0), (crashed, 3)):
        copy = shutil.copytree(source, tmp_path / f"copy-{code}")
        mount = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", copy, copy]
        done = subprocess.run([*mount, sys.executable, "-m", "crenel.app", "audit", copy])
        assert done.returncode == code


def test_an_open_viewer_leaves_no_log_behind_the_seal():
    recorder = records.start_run()
    with open_run(recorder.folder) as viewer:
        records.fill(recorder)
        recorder.close(0, "command")
        assert next(viewer.entries()).seq == 1
    assert verify_run(recorder.folder).verdict == "intact"
    assert set(os.listdir(recorder.folder)) == RECORD_FILES


def test_a_stuck_viewer_does_not_cost_the_seal():
    recorder = records.start_run()
    uri = f"{(recorder.folder / 'logs.db').as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as viewer:
        viewer.execute("BEGIN")
        viewer.execute("SELECT * FROM entries").fetchall()
        records.fill(recorder)
        recorder.close(0, "command")
    assert recorder.failure is None
    assert verify_run(recorder.folder).verdict == "intact"


def test_progress_rises_to_the_total():
    recorder, calls = records.start_run(), []
    recorder.console("stdout", (b"x " * 500 + b"\n") * 4000)
    recorder.close(0, "command")
    verify_run(recorder.folder, lambda *call: calls.append(call))
    total = sum((recorder.folder / name).stat().st_size for name in format.FILES)
    assert len(calls) > 4
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)
