"""Shipping, comparing and retention, on a real server."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from crenel.engine.audit.stored_run import open_run
from crenel.engine.export import batches
from crenel.engine.export.postgres import server
from crenel.engine.export.shipper import ship
from crenel.engine.export.target import ExportTarget, ServiceUnavailable
from crenel.engine.record.chain.signing_key import signing_key
from crenel.engine.record.events import CommandLaunched
from crenel.engine.record.runs import load
from crenel.engine.record.schema import LOGS, NETWORK
from crenel.engine.util import paths
from support import records
from support.audit import cut_back, replace_in, rewrite
from support.fixtures import CRENEL
from support.homes import chain_of, table_of
from support.postgres import PASSWORD
from support.zone_runs import recorded_zones


@pytest.fixture
def crenel(in_process):
    return in_process


def send(database, recorder, url=None):
    target = ExportTarget("postgres", url or database.url, "laptop")
    with target.open() as sink:
        return ship(sink, target, load(recorder.folder))[0]


def long_run(requests):
    recorder = records.start_run()
    for number in range(requests):
        recorder.exchange(records.exchange(path=f"/{number}"))
        if number % (requests // 5) == 0:
            recorder.checkpoint()
    recorder.close(0, "command")
    return recorder


def age(database, recorder, days, where="true"):
    change = f"UPDATE audit_log SET received = now() - %s * interval '1 day' WHERE {where}"
    database.query(f"{change} AND run = %s", days, recorder.run_id)


def test_rows_say_what_was_done_and_hold_no_secret(crenel, database):
    run = records.start_run(("deploy", "--token", "tok-12345678"), name="nightly")
    records.fill(run)
    run.exchange(
        records.exchange(path="/in?password=hunter22", status=None, error="reset\0\x1b[2J")
    )
    for argv in (["git", "status"], ["echo", "'; DROP TABLE audit_log; --\\.\t"]):
        run.event(CommandLaunched(msg=argv[0], argv=argv))
    run.close(3, "command")
    result = crenel("export", "nightly", "--postgres", database.url)
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.endswith(f" attestations to {database.shown}\n")
    assert table_of(database) == sorted(chain_of(run.folder))

    query = """SELECT action, input_summary, output_summary, error FROM audit_log
        WHERE run = %s ORDER BY attestation, seq"""
    rows = [tuple(row.values()) for row in database.query(query, run.run_id)]
    assert rows[0] == ("run.opened", "deploy --token '[REDACTED]'", "nightly", None)
    assert ("run.sealed", None, "exit 3", None) in rows
    assert ("net.approved", "approved c.test:443", None, None) in rows
    assert ("console", None, "Starting server on port 3000 (+2 more)", None) in rows
    by_input = {row[1]: row for row in rows}
    user, blocked = by_input["GET https://a.test/user"], by_input["GET https://b.test/track"]
    assert user[::2] == ("network.allowed", "200 in 1.5s, 0 bytes sent, 17 received")
    assert blocked[::3] == ("network.denied", "no allow_http rule matches")
    assert by_input["GET https://a.test/in?password=[REDACTED]"][3] == r"reset\x00\x1b[2J"
    [launches] = [row[1] for row in rows if row[0] == "exec.launch"]
    assert launches.startswith("git status\necho ") and "DROP TABLE audit_log" in launches

    everything = str(database.query("SELECT * FROM audit_log"))
    with open_run(run.folder) as stored:
        salt = stored.header.salt
    assert not [text for text in (salt, "tok-12345678", "hunter22", "octo") if text in everything]


def test_a_running_run_is_shipped_piece_by_piece(database):
    run = records.start_run()
    for _ in range(3):
        records.fill(run)
        send(database, run)
        run.checkpoint()
        assert send(database, run) == "0 entries and 1 attestation"
        assert table_of(database) == sorted(chain_of(run.folder))
    run.close(0, "command")
    send(database, run)
    assert table_of(database) == sorted(chain_of(run.folder))


@pytest.mark.parametrize("committed", [False, True])
def test_a_failure_at_any_transaction_loses_and_repeats_nothing(database, monkeypatch, committed):
    """Each attempt gets one transaction further. With `committed`, only the answer is lost."""
    run, transaction, left = long_run(50), server.Server.transaction, 0
    monkeypatch.setattr(batches, "ROWS", 7)

    @contextmanager
    def failing(self):
        nonlocal left
        left -= 1
        with transaction(self) as cursor:
            yield cursor
            if not (left or committed):
                raise psycopg.OperationalError("the connection is lost")
        if not left:
            raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(server.Server, "transaction", failing)
    for left in (1, 2, 3, 4, 3, 4):  # noqa: B007
        with pytest.raises(ServiceUnavailable, match="the connection is lost"):
            send(database, run)
    assert database.count() > 0
    send(database, run)
    assert table_of(database) == sorted(chain_of(run.folder))


def test_machines_that_ship_the_same_run_at_once_add_each_row_once(database, crenel_home, tmp_path):
    run, command = long_run(6000), [*CRENEL, "export", "--postgres", database.url]
    homes = [tmp_path / f"copy-{number}" for number in range(3)]
    for home in homes:
        subprocess.run(["cp", "-a", crenel_home, home], check=True)
    exports = [subprocess.Popen(command, env=os.environ | {"CRENEL_HOME": home}) for home in homes]
    assert [export.wait(120) for export in exports] == [0, 0, 0]
    assert table_of(database) == sorted(chain_of(run.folder))


def test_a_server_that_was_restored_from_a_backup_is_filled_up(database):
    send(database, run := long_run(50))
    database.query("DELETE FROM audit_log WHERE seq > 20")
    send(database, run)
    assert table_of(database) == sorted(chain_of(run.folder))


def test_a_frozen_server_is_hung_up_on(database, monkeypatch):
    with (
        pytest.raises(ServiceUnavailable, match=database.shown),
        server.connect(database.url) as ours,
    ):
        with ours.transaction() as cursor:
            [(process,)] = cursor.execute("SELECT pg_backend_pid()")
        monkeypatch.setattr(server, "ANSWER_SECONDS", 0.2)
        os.kill(process, signal.SIGSTOP)
        try:
            with ours.transaction():
                pass
        finally:
            os.kill(process, signal.SIGCONT)


def test_the_copy_exposes_a_rewrite_by_the_keys_owner(crenel, database):
    send(database, run := records.sample_run())
    result = crenel("audit", "--postgres", database.url)
    assert result.returncode == 0
    assert f"attestations match {database.shown}" in result.stdout
    shipped = table_of(database)

    replace_in(run.folder / NETWORK, b"/admin", b"/about")
    rewrite(run.folder, signing_key())
    assert crenel("audit").returncode == 0
    result = crenel("audit", "--postgres", database.url)
    assert result.returncode == 1
    assert "TAMPERED - entry 1 is not the one that was shipped" in result.stdout
    result = crenel("export", "--postgres", database.url)
    assert (result.returncode, table_of(database)) == (2, shipped)
    assert "it is not the record that" in result.stderr


def test_the_copy_tells_a_cut_from_a_crash(crenel, database):
    send(database, run := long_run(10))
    cut_back(run.folder, 3)
    assert crenel("audit").returncode == 3
    result = crenel("audit", "--postgres", database.url)
    assert result.returncode == 1
    assert "was shipped, and has since been cut off" in result.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM audit_log WHERE seq = 5", "entry 5 was removed from the shipped copy"),
        ("UPDATE audit_log SET hash = 'x' WHERE seq = 5", "entry 5 is not the one"),
        ("UPDATE audit_log SET signature = 'x' WHERE attestation = 2", "attestation 2 is not"),
    ],
)
def test_a_changed_copy_is_a_mismatch(crenel, database, change, message):
    send(database, records.sample_run())
    database.query(change)
    result = crenel("audit", "--postgres", database.url, "--output=json")
    assert result.returncode == 1
    assert message in json.loads(result.stdout)["problem"]["message"]


def test_a_partial_or_absent_copy_is_not_passed_as_whole(crenel, database):
    run = records.start_run()
    assert "nothing has been shipped" in crenel("audit", "--postgres", database.url).stderr
    send(database, run)
    run.close(0, "command")
    result = crenel("audit", "--postgres", database.url)
    assert result.returncode == 0
    assert "[!!] The rest of the record, after entry 2, has not been shipped" in result.stdout
    records.sample_run()
    result = crenel("audit", "--postgres", database.url)
    assert result.returncode == 2
    assert "holds nothing of run" in result.stderr


def test_a_run_that_lost_its_tail_in_a_power_cut_ships_and_compares(crenel, database):
    run = records.start_run()
    records.fill(run)
    run._appender._abandon()
    run._unlock()
    for name in (LOGS, NETWORK):
        (run.folder / name).write_bytes(b"")
    send(database, run)
    assert crenel("audit", "--postgres", database.url).returncode == 3


def test_retention_removes_whole_runs_in_bounded_batches(crenel, database):
    big, old, recent, long_lived = long_run(5500), *(records.sample_run() for _ in range(3))
    assert crenel("export", "--all", "--postgres", database.url).returncode == 0
    age(database, big, 32)
    age(database, old, 31)
    age(database, recent, 29)
    age(database, long_lived, 40, "seq < 5")
    assert database.query("SELECT audit_log_prune()") == [{"audit_log_prune": 5000}]
    left = [row for row in table_of(database) if row[0] == big.run_id]
    assert left == chain_of(big.folder)[:-5000]

    crenel("export", recent.run_id, "--postgres", database.url)
    assert table_of(database) == sorted(chain_of(recent.folder) + chain_of(long_lived.folder))
    assert "Add -y" in crenel("export", "--postgres", database.url, "--keep-days=7").stderr
    assert database.query("SELECT keep_days FROM audit_log_settings") == [{"keep_days": 30}]
    result = crenel("export", "--postgres", database.url, "--keep-days=7", "-y")
    assert f"keeps a run for 7 days; removed {len(chain_of(recent.folder))} rows" in result.stderr
    assert table_of(database) == sorted(chain_of(long_lived.folder))


def test_a_role_that_may_only_add_rows_ships_and_prunes_and_cannot_rewrite(crenel, database):
    role, old = f"shipper_{os.urandom(6).hex()}", records.sample_run()
    database.query(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    database.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    url = database.url_for(role)
    assert "this role may not create it" in crenel("export", "--postgres", url).stderr
    assert crenel("export", "--postgres", database.url, "--keep-days=30").returncode == 0
    database.query(f"GRANT SELECT, INSERT ON audit_log TO {role}")
    database.query(f"GRANT SELECT ON audit_log_settings TO {role}")
    send(database, old, url)
    age(database, old, 31)
    new = records.sample_run()
    assert crenel("export", "--postgres", url).returncode == 0
    assert table_of(database) == sorted(chain_of(new.folder))
    assert "permission denied" in crenel("export", "--postgres", url, "--keep-days=1", "-y").stderr
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        database.query("DELETE FROM audit_log", role=role)


def test_another_programs_table_is_left_alone(crenel, database):
    records.sample_run()
    database.query("CREATE TABLE audit_log (what text); CREATE SCHEMA crenel")
    assert "another program's audit_log" in crenel("export", "--postgres", database.url).stderr
    url = f"{database.url}?options=-csearch_path%3Dcrenel"
    assert crenel("export", "--postgres", url).returncode == 0
    assert crenel("audit", "--postgres", url).returncode == 0
    assert database.count() == 0


def test_a_table_of_a_later_version_is_not_written(crenel, database):
    send(database, records.sample_run())
    database.query("UPDATE audit_log_settings SET version = 2")
    assert "Upgrade Crenel" in crenel("export", "--postgres", database.url).stderr


def test_one_table_vouches_for_runs_of_each_format_without_the_conversation(crenel, database):
    for vectors in (Path(__file__).parents[1] / "audit").glob("format-*"):
        head = json.loads((vectors / "bundle.json").read_bytes())["crenel_audit"]
        shutil.copytree(vectors, paths.run_dir(head["run"]))
        assert crenel("export", head["run"], "--postgres", database.url).returncode == 0
        options = ("--postgres", database.url, "--key", f"ed25519:{head['public_key']}")
        report = json.loads(crenel("audit", head["run"], *options, "--output", "json").stdout)
        assert (report["verdict"], report["shipped"]["whole"]) == ("intact", True)
    table = repr(database.query("SELECT * FROM audit_log"))
    assert "assistant, main thread 1: tool call" in table
    assert not any(words in table for words in ("flaky", "tests pass", "Bash"))


def test_a_table_from_before_zones_gains_their_column_from_its_owner(crenel, database):
    role = f"shipper_{os.urandom(6).hex()}"
    send(database, records.sample_run())
    database.query(f"""ALTER TABLE audit_log DROP COLUMN zone;
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';
        GRANT SELECT, INSERT ON audit_log TO {role};
        GRANT SELECT ON audit_log_settings TO {role}""")
    url, plain, zoned = database.url_for(role), records.sample_run(), recorded_zones()
    assert crenel("export", plain.run_id, "--postgres", url).returncode == 0
    assert "a.test" in crenel("audit", "search", "--zone=main", "--postgres", url).stdout
    assert "ADD COLUMN zone" in crenel("export", zoned.run_id, "--postgres", url).stderr

    assert crenel("export", plain.run_id, "--postgres", database.url).returncode == 0
    assert crenel("export", zoned.run_id, "--postgres", url).returncode == 0
    found = crenel("audit", "search", "--zone=db", "--type=console", "--postgres", url).stdout
    assert [line[line.index("[") :] for line in found.splitlines()[1:]] == [
        "[db] checkpoint",
        "[db] ready for connections",
    ]
    said = database.query("SELECT zone, input_summary FROM audit_log WHERE type = 'message'")
    assert {tuple(row.values()) for row in said} == {("main", None), ("db-tools", None)}
    assert database.query("SELECT version FROM audit_log_settings") == [{"version": 1}]
