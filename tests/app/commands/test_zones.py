"""What the commands that read a record show of a run with zones."""

import json

import pytest

from crenel.engine.record import events
from crenel.engine.record.schema import LOGS
from crenel.engine.record.spans import OpenSpan
from support import records
from support.audit import replace_in
from support.zone_runs import recorded_zones


@pytest.fixture
def crenel(in_process):
    return in_process


def rows(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def texts(result):
    return [line.partition("] ")[2] for line in result.stdout.splitlines()]


def test_logs_has_mains_output_unless_a_zone_is_named(crenel):
    recorded_zones()
    plain = crenel("logs")
    assert texts(plain) == ["testing", '"zone":"db"']
    assert "For that of db, db-tools, add --zone NAME or --all-zones" in plain.stderr
    assert texts(crenel("logs", "--zone=db")) == ["ready for connections", "checkpoint"]
    assert texts(crenel("logs", "--zone=db", "-n1", "--grep=ready")) == ["ready for connections"]
    assert texts(crenel("logs", "--all-zones", "-n2")) == ['[main] "zone":"db"', "[db] checkpoint"]
    assert {row["zone"] for row in rows(crenel("logs", "--output=json"))} == {"main"}


def test_events_requests_and_spans_say_their_zone_and_are_filtered_by_it(crenel):
    run = recorded_zones().run_id
    shown = crenel("logs", "show", run, "--zone=db-tools", "--category=net").stdout
    assert "[db-tools] blocked b.test:443" in shown
    assert 'allow with (under zones.db-tools): net allow_http "b.test"' in shown
    assert not crenel("logs", "show", run, "--zone=db", "--category=net").stdout
    assert "[main] GET https://a.test/ 200" in crenel("trace", "--network").stdout
    assert "DENIED   [db-tools] GET" in crenel("trace", "--decisions").stdout
    # Main's request has a header `zone: db`.
    assert not rows(crenel("trace", "--network", "--zone=db", "--output=json"))
    assert "a.test" not in crenel("trace", "--network", "--zone=db-tools").stdout
    tree = crenel("trace").stdout
    assert "─ [db] zone/run" in tree and "└─ network/request GET b.test/" in tree
    assert "[main]" not in tree
    assert len(crenel("trace", "--zone=db").stdout.splitlines()) == 2


@pytest.mark.parametrize(
    "command",
    [
        ("logs",),
        ("logs", "show"),
        ("trace",),
        ("pending",),
        ("approve", "--question=1"),
        ("exec",),
        ("publish",),
        ("audit", "--list"),
        ("audit", "search", "--run"),
    ],
    ids=" ".join,
)
def test_a_wrong_name_is_answered_with_the_runs_zones(crenel, command):
    result = crenel(*command, recorded_zones().run_id, "--zone", "bd")
    assert result.returncode and not result.stdout
    assert "has no zone 'bd', only main, db, db-tools" in result.stderr


def test_a_run_without_zones_is_all_main_and_shows_none(crenel):
    run = records.sample_run().run_id
    for command in (["logs"], ["logs", "show"], ["trace"], ["trace", "-v"], ["audit", "--list"]):
        plain = crenel(*command, run)
        assert crenel(*command, run, "--zone=main").stdout == plain.stdout
        assert "main]" not in plain.stdout and "zone" not in plain.stderr
    assert "Zones" not in crenel("audit").stdout
    assert "only main" in crenel("logs", "--zone=db").stderr


def test_audit_accounts_for_each_zone_from_what_it_has_verified(crenel, tmp_path):
    run, bundle = recorded_zones(), str(tmp_path / "bundle.json")
    shown = crenel("audit").stdout
    assert "[ok] main: make in bubblewrap, exited 0" in shown and "reached db:5432" in shown
    assert "[ok] db: postgres in postgres:17, stopped with the run" in shown
    assert "[!!] db-tools: serve in bubblewrap, died: exited 3" in shown
    assert "1 request (1 blocked), grant tracker" in shown
    [report] = rows(crenel("audit", "--output=json", "--export", bundle))
    assert [zone["lines"] for zone in report["zones"].values()] == [2, 2, 0]
    # The first entry and the seal's are the run's.
    assert sum(zone["entries"] for zone in report["zones"].values()) == report["entries"] - 2
    assert rows(crenel("audit", "verify", bundle, "--output=json"))[0]["zones"] == report["zones"]
    crenel("audit", "--export", bundle, "--hashes-only", "-y")
    assert "main, db, db-tools; what each did" in crenel("audit", "verify", bundle).stdout

    replace_in(run.folder / LOGS, b'"zone":"db"', b'"zone":"dc"')
    tampered = crenel("audit")
    assert tampered.returncode == 1 and "postgres" not in tampered.stdout


def test_each_audit_entry_is_of_one_zone(crenel):
    recorded_zones()
    records.sample_run()
    found = rows(crenel("audit", "search", "--zone=db", "--type=console", "--output=json"))
    assert [(row["zone"], row["lines"]) for row in found] == [("db", 1), ("db", 1)]
    assert "[db] checkpoint" in crenel("audit", "search", "checkpoint").stdout
    assert "checkpoint" not in crenel("audit", "search", "checkpoint", "--zone=main").stdout
    assert "unknown zone 'x'" in crenel("audit", "search", "--zone=x").stderr


def test_reports_and_har_say_the_zone(crenel, tmp_path):
    recorded_zones()
    files = {kind: tmp_path / kind for kind in ("markdown", "html", "har")}
    for kind, file in files.items():
        assert crenel("export", f"--{kind}", str(file)).returncode == 0
    markdown, page = files["markdown"].read_text(), files["html"].read_text()
    assert "- `db-tools` in `bubblewrap`: **died: exited 3**" in markdown
    assert "`[db-tools] b.test`: 0 passed, **1 blocked**" in markdown
    assert "### Task\n\n```text\nFix the tests\n" in markdown and "A summary" not in markdown
    assert 'href="#zones"' in page and "<td>postgres:17<" in page
    assert "to zone db-tools, thread 1" in page
    entries = json.loads(files["har"].read_text())["log"]["entries"]
    assert [entry["_zone"] for entry in entries] == ["main", "db-tools"]


def test_a_crashed_runs_zones_and_requests_are_unfinished(crenel):
    main = records.start_run(zones=["main", "db", "late"])
    db = main.for_zone("db")
    fields = {"argv": ["postgres"], "image": None, "backend": "bubblewrap", "grants": []}
    db.event(events.ZoneStarted(msg="zone db started", settings=fields))
    db.open_span(OpenSpan("zone/run"))
    db.in_flight(records.exchange())
    records.crash(main)
    assert "db: postgres in bubblewrap, no end is recorded" in crenel("audit").stdout
    assert "[db] GET https://a.test/ - (unfinished)" in crenel("trace", "--network").stdout
    assert not crenel("trace", "--network", "--zone=main").stdout
