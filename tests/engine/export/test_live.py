"""Real runs in a sandbox, shipped in the background to real services."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from crenel.engine.export import shipper
from crenel.engine.export.outbox import Outbox
from crenel.engine.record.schema import LOGS, METADATA, NETWORK
from support import records
from support.audit import replace_in
from support.backends import need
from support.fixtures import eventually
from support.homes import chain_of, table_of
from support.postgres import PASSWORD

# Output, commands and blocked requests, until a file called `enough` appears.
BUSY = """
for round in $(seq 1000); do
    seq 500; curl -s http://b.test/$round; [ -e enough ] && exit 7; sleep 0.2
done"""
BLOCKED_COPIES = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'COPY%'"""


def backlog(home):
    return json.loads(home.crenel("status", "--output=json").stdout)["export"]


def test_four_homes_ship_every_entry_exactly_once_across_a_restart(new_home, database, bubblewrap):
    need("curl")
    homes = [new_home(postgres=database.url, machine=f"laptop-{n}") for n in range(4)]
    runs = [home.start("run", *bubblewrap, "--", "sh", "-c", BUSY) for home in homes]
    for run in runs:
        os.set_blocking(run.stdout.fileno(), False)

    def with_output_drained(condition):
        return eventually(lambda: [run.stdout.buffer.read() for run in runs] and condition(), 120)

    for n in range(4):
        with_output_drained(lambda n=n: database.count("machine = %s", f"laptop-{n}"))

    # The server dies while each of the four is inside a transaction.
    with database.connect() as blocker:
        blocker.execute("BEGIN; LOCK TABLE audit_log IN EXCLUSIVE MODE")
        with_output_drained(lambda: database.query(BLOCKED_COPIES)[0]["count"] == 4)
        before = database.count()
        database.server.stop()
        blocker.close()

    # Two runs end while it is down, and two go on until it is back.
    for home, run in zip(homes[:2], runs, strict=False):
        (home.workspace / "enough").touch()
        with_output_drained(lambda run=run: run.poll() == 7)
        assert backlog(home)[0]["entries"] > 0
    database.server.start()
    for home, run in zip(homes[2:], runs[2:], strict=True):
        (home.workspace / "enough").touch()
        with_output_drained(lambda run=run: run.poll() == 7)

    eventually(lambda: not any(home.waiting() or home.shippers() for home in homes), 120)
    expected = sorted(row for home in homes for row in chain_of(*home.folders()))
    assert table_of(database) == expected
    assert 0 < before < len(expected)
    assert database.count("action = 'seal'") == 4
    for home in homes:
        assert home.crenel("audit", "--postgres").returncode == 0
        assert "sent 0 entries and 0 attestations" in home.crenel("export").stderr
        assert backlog(home)[0]["runs"] == []
    assert table_of(database) == expected


def test_a_run_goes_to_both_services(new_home, database, collector, bubblewrap):
    home = new_home(postgres=database.url, otlp="on")
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    (home.workspace / "psycopg.py").write_text("raise SystemExit")
    assert home.crenel("run", *bubblewrap, "--", "ls", "-l", **variables).returncode == 0
    eventually(lambda: not (home.waiting() or home.shippers()))
    [folder] = home.folders()
    assert table_of(database) == sorted(chain_of(folder))
    spans = {span["name"]: span for span in collector.spans(folder.name.removeprefix("run_"))}
    assert spans["ls"]["attributes"]["process.command_args"] == ["ls", "-l"]
    assert spans["crenel run"]["attributes"]["process.exit.code"] == 0


def test_a_service_that_never_answers_holds_no_run_up(new_home, database, bubblewrap):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        home = new_home(postgres=f"postgresql://me:hunter2@{place}/audit?connect_timeout=600")
        command = ["run", *bubblewrap, "--", "echo", "done"]
        assert home.crenel(*command).stdout == "done\n"
        silent.settimeout(60)
        with silent.accept()[0]:
            [stuck] = home.shippers()
            assert home.crenel(*command).stdout == "done\n"
            assert home.shippers() == [stuck]
            assert Path(f"/proc/{stuck}/cmdline").read_bytes().split(b"\0")[1] == b"-I"
            assert os.readlink(f"/proc/{stuck}/cwd") == "/"
            status = home.crenel("status").stdout
            assert f"postgresql://{place}/audit: " in status and "of 2 runs wait" in status
            assert "each waits to be shipped" in home.crenel("clean", "--yes").stderr
            home.stop_shippers()

    # The next run is the next chance, here with a corrected URL.
    home.configure(postgres=database.url)
    home.crenel(*command)
    eventually(lambda: not home.waiting())
    assert database.count("action = 'seal'") == 3
    assert "nothing waits" in home.crenel("status").stdout
    home.crenel("clean", "--yes")
    assert home.folders() == []


def test_the_password_is_in_no_file_and_no_message(new_home, database, bubblewrap):
    home = new_home(postgres=database.url_for("owner", "wrong-" + PASSWORD))
    run = home.crenel("run", *bubblewrap, "--", "env")
    assert "password authentication failed" in eventually(lambda: backlog(home)[0]["problem"])
    again = home.crenel("run", *bubblewrap, "--", "true")
    assert "the last attempt to ship failed" in again.stderr
    others = [
        home.crenel(*words.split()) for words in ("status", "export --waiting", "policy show")
    ]
    texts = [result.stdout + result.stderr for result in (run, again, *others)]
    files = [path for path in home.path.rglob("*") if path.is_file() and path.name != "config.yaml"]
    texts += [path.read_text("latin-1") for path in files]
    assert not [text for text in texts if "s3cret" in text]


def test_a_killed_supervisors_run_is_shipped_as_far_as_it_came(new_home, database, bubblewrap):
    home = new_home(postgres=database.url)
    home.crenel("run", "-d", *bubblewrap, "--", "sh", "-c", "echo begun; sleep 600")
    eventually(lambda: database.count("summary = 'begun'"))
    [folder] = home.folders()
    os.kill(json.loads((folder / METADATA).read_text())["pid"], signal.SIGKILL)
    eventually(lambda: not (home.waiting() or home.shippers()))
    assert table_of(database) == sorted(chain_of(folder))
    assert home.crenel("audit", "--postgres").returncode == 3


def test_without_export_nothing_is_started_or_held(new_home, bubblewrap):
    home = new_home(otlp="off")
    assert home.crenel("run", *bubblewrap, "--", "true").returncode == 0
    assert not (home.path / "outbox").exists()
    assert "Export" not in home.crenel("status").stdout


def test_a_run_says_that_an_extra_is_missing(crenel_home, workspace, bubblewrap):
    crenel_home.mkdir()
    (crenel_home / "config.yaml").write_text("export: {postgres: 'postgresql://%2Fnowhere/audit'}")
    code = "import sys; sys.modules['psycopg'] = None; import crenel.app.cli as cli; cli.main()"
    command = [sys.executable, "-I", "-c", code, "run", *bubblewrap, "--", "true"]
    result = subprocess.run(command, cwd=workspace, capture_output=True, text=True, input="")
    (crenel_home / "config.yaml").unlink()
    assert result.returncode == 0
    assert "install --force '.[postgres]'" in result.stderr


def test_a_project_cannot_switch_export_on(new_home):
    home = new_home()
    (home.workspace / "agent.yaml").write_text("export: {otlp: 'http://a.test'}\n")
    result = home.crenel("run", "--trust", "--", "true")
    assert result.returncode == 125
    assert "only your own config.yaml may set export.otlp" in result.stderr


@pytest.fixture
def outbox(crenel_home, database):
    crenel_home.mkdir()
    (crenel_home / "config.yaml").write_text(f"export: {{postgres: '{database.url}'}}\n")
    return Outbox("postgres")


def test_a_shipper_gives_up_on_a_dead_service_and_the_run_waits(
    outbox, database, monkeypatch, crenel, crenel_home
):
    outbox.add(run_id := records.sample_run().run_id)
    database.server.stop()
    monkeypatch.setattr(shipper, "PATIENCE", 0)
    shipper.Shipper("postgres").serve()
    assert outbox.holds(run_id)
    assert "Connection refused" in crenel("status").stdout
    database.server.start()
    assert crenel("export", "--waiting").returncode == 0
    assert not outbox.holds(run_id)
    assert outbox.problem() is None


def test_a_copy_in_another_schema_leaves_the_backlog_as_it_is(outbox, database, crenel):
    outbox.add(run_id := records.sample_run().run_id)
    database.query("CREATE SCHEMA other")
    elsewhere = f"{database.url}?options=-csearch_path%3Dother"
    assert crenel("export", "--postgres", elsewhere).returncode == 0
    assert database.count() == 0
    assert outbox.holds(run_id)


def test_a_service_that_is_no_longer_configured_holds_no_run(outbox, crenel, crenel_home):
    outbox.add((run := records.sample_run()).run_id)
    (crenel_home / "config.yaml").unlink()
    shipper.Shipper("postgres").serve()
    crenel("clean", "--yes")
    assert not run.folder.exists()
    assert outbox.runs() == []


def test_a_damaged_run_stays_and_holds_no_other_up(outbox, database):
    damaged, whole, edited_output = (records.sample_run() for _ in range(3))
    replace_in(damaged.folder / NETWORK, b"/admin", b"/about")
    replace_in(edited_output.folder / LOGS, b"cold", b"warm")
    for run in (damaged, whole, edited_output):
        outbox.add(run.run_id)
    shipper.Shipper("postgres").serve()
    assert [run.id for run in outbox.runs()] == [damaged.run_id]
    assert "network.jsonl line 2 was changed" in outbox.problem()
    assert table_of(database) == sorted(chain_of(whole.folder) + chain_of(edited_output.folder))
