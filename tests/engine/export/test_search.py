import json
import re
import shutil

import pytest

from crenel.engine.audit.entries import Filter
from crenel.engine.export.postgres import search
from crenel.engine.export.postgres.server import connect
from support import records


@pytest.fixture
def crenel(in_process):
    return in_process


@pytest.fixture
def runs(crenel, crenel_home, database):
    """Two runs of other machines, and one of this machine."""
    made = []
    for machine in ("ci", "laptop", "here"):
        shutil.rmtree(crenel_home, ignore_errors=True)
        made.append(run := records.start_run(name=machine))
        records.fill(run)
        run.exchange(records.exchange(f"{machine}.a.test", "/100%25_\x1b[2J"))
        run.close(0, "command")
        (crenel_home / "config.yaml").write_text(
            f"export: {{postgres: '{database.url}', machine: {machine}}}"
        )
        assert crenel("export").returncode == 0
    return made


def found(crenel, *options):
    result = crenel("audit", "search", "--output=json", *options, "--postgres")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_filters(crenel, runs, database):
    def machines(*options):
        return [row["machine"] for row in found(crenel, *options)]

    assert machines("--host=*.A.test") == ["here", "laptop", "ci"]
    assert machines("--host=ci.a.test") == ["ci"]
    assert machines("--type=approval", "--machine=laptop") == ["laptop"] * 2
    assert {row["type"] for row in found(crenel, "--type=run,console")} == {"run", "console"}
    assert set(machines("--run", runs[0].run_id[:8])) == {"ci"}
    assert set(machines("--run=here")) == {"here"}
    assert machines("%25_", "--type=network") == ["here", "laptop", "ci"]
    assert machines("_%") == machines("' OR 1=1 --") == []
    assert machines("NO ALLOW_HTTP RULE", "--type=network") == ["here", "laptop", "ci"]
    database.query(
        """UPDATE audit_log SET "timestamp" = '2020-03-01 23:59Z' WHERE machine = 'ci'"""
    )
    assert set(machines("--since=2020-03-01", "--until=2020-03-01")) == {"ci"}
    assert set(machines("--since=1h")) == {"here", "laptop"}
    assert (
        "holds no run 0000000000"
        in crenel("audit", "search", "--run=0000000000", "--postgres").stderr
    )


def test_pages_miss_and_repeat_nothing_while_rows_arrive(crenel, runs, database, monkeypatch):
    database.query("""UPDATE audit_log SET "timestamp" = '2020-03-01' WHERE seq > 4""")
    everything = [(row["run"], row["seq"]) for row in found(crenel, "-n", 1000)]
    assert len(everything) == database.count("attestation = 0")
    monkeypatch.setattr(search, "PAGE", 4)
    with connect(database.url) as server:
        rows = search.search(server, search.SearchQuery(Filter()), None, 18)
        assert [(row.run, row.seq) for row in rows] == everything[:18]

    seen, after = [], []
    while after is not None:
        page = crenel("audit", "search", "-n", 20, *after, "--postgres")
        heading, *lines = page.stdout.splitlines()
        assert heading.split() == ["RUN", "MACHINE", "SEQ", "TIME", "TYPE", "SUMMARY"]
        assert "\x1b" not in page.stdout
        seen += [(line[:8], int(line.split()[2])) for line in lines]
        more = re.search(r"--after \S+", page.stderr)
        after = more and more[0].split()
        records.sample_run()
        crenel("export")
    assert seen == [(run[:8], seq) for run, seq in everything]


def test_the_local_search_takes_a_run_too(crenel):
    first, _ = records.sample_run(), records.sample_run()
    result = crenel("audit", "search", "--run", first.run_id, "--output=json")
    assert {json.loads(line)["run"] for line in result.stdout.splitlines()} == {first.run_id}
