import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import orjson
import pytest

from crenel.engine.audit.verify import verify_run
from crenel.engine.record import runs
from crenel.engine.record.appender import RANGE_SIZE
from crenel.engine.record.chain.signing_key import signing_key
from crenel.engine.record.events import Approved, CommandLaunched, CredentialUsed, Fault, FileDenied
from crenel.engine.record.schema import (
    BODY_LIMIT,
    DATABASE,
    EVENTS,
    JSONL_FILES,
    LOGS,
    METADATA,
    NETWORK,
    TRACES,
)
from crenel.engine.record.spans import OpenSpan
from crenel.engine.util import paths
from support.records import exchange, message, read, sample_run, start_run

SECRET = "granted-value-0123456789"


def chain(folder, columns="type, summary"):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        return database.execute(f"SELECT {columns} FROM entries ORDER BY seq").fetchall()


def assert_covered(folder):
    sizes = chain(folder, "file, size")
    for name in JSONL_FILES:
        data = (folder / name).read_bytes()
        assert sum(size for file, size in sizes if file == name) == len(data)
        assert data.endswith(b"\n") or not data


def response_to(body):
    recorder = start_run(secrets=[SECRET])
    recorder.exchange(exchange(response=message(body)))
    return read(recorder, NETWORK)[0]


def test_six_private_files_that_verify():
    folder = sample_run().folder
    modes = {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert modes == dict.fromkeys([*JSONL_FILES, METADATA, DATABASE], 0o600)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert_covered(folder)
    assert verify_run(folder).verdict == "intact"


def test_final_metadata_and_events():
    recorder = sample_run(7)
    recorder.close(1, "crenel")
    recorder.console("stdout", b"too late\n")
    metadata, events = runs.find(None).metadata, read(recorder, EVENTS)
    assert metadata["counts"] == {"lines": 3, "requests": 4, "blocked": 1}
    assert (events[0]["event"], events[-1]["event"]) == ("run.started", "run.exited")
    assert list(events[0]) == ["ts", "run", "level", "source", "category", "event", "msg", "data"]
    result = {"exit_code": 7, "exit_source": "command", "duration_ms": metadata["duration_ms"]}
    assert events[-1]["data"] == result
    assert result.items() <= metadata.items()


def test_chain_summaries():
    entries = chain(sample_run().folder)
    assert {
        ("run", "run started: make"),
        ("console", "Starting server on port 3000 (+2 more)"),
        ("network", "GET a.test/user 200"),
        ("network", "GET b.test/track blocked"),
        ("approval", "approved c.test:443"),
        ("event", "blocked b.test:443"),
        ("span", "run/start (+10 more)"),
        ("run", "run exited 0"),
    } <= set(entries)


def test_event_types_in_the_chain():
    recorder = start_run()
    for event in (CredentialUsed, CommandLaunched, CommandLaunched, FileDenied, Fault):
        recorder.event(event(msg=event.NAME, level="a field may have any name"))
    recorder.flush()
    assert [type for type, _ in chain(recorder.folder)[2:]] == [
        "credential",
        "exec",
        "file",
        "event",
    ]


def test_a_flood_is_covered_in_ranges_and_flushes_itself():
    recorder = start_run()
    recorder.console("stdout", b"".join(b"%d\n" % number for number in range(100_000)))
    assert (recorder.folder / LOGS).stat().st_size > 0
    recorder.close(0, "command")
    assert [entry["line"] for entry in read(recorder, LOGS)] == list(map(str, range(100_000)))
    sizes = [size for file, size in chain(recorder.folder, "file, size") if file == LOGS]
    assert max(sizes) < RANGE_SIZE + 100 and len(sizes) < 130
    assert verify_run(recorder.folder).verdict == "intact"


def test_streams_do_not_mix_and_last_lines_are_kept():
    recorder = start_run()
    for stream, data in [("stdout", b"a"), ("stderr", b"b\nc"), ("stdout", b"d")]:
        recorder.console(stream, data)
    recorder.close(0, "command")
    lines = [(entry["stream"], entry["line"]) for entry in read(recorder, LOGS)]
    assert lines == [("stderr", "b"), ("stdout", "ad"), ("stderr", "c")]


def test_on_dirty_is_called_once_between_flushes():
    recorder, calls = start_run(), []
    recorder.on_dirty = lambda: calls.append(None)
    for expected in (1, 2):
        recorder.console("stdout", b"a\n")
        recorder.exchange(exchange())
        assert len(calls) == expected
        recorder.flush()


def test_the_runs_own_events_and_approvals_ignore_the_level():
    events = read(sample_run(min_level="error"), EVENTS)
    assert [event["event"] for event in events] == [
        "run.started",
        "run.environment",
        "net.approval_requested",
        "net.approved",
        "run.exited",
    ]


def test_an_argument_that_is_not_utf8():
    sample_run(command=[os.fsdecode(b"caf\xe9")], cwd=os.fsdecode(b"/\xff"))
    assert runs.find(None).metadata["command"] == ["caf\\udce9"]


def test_a_secret_reaches_no_file():
    recorder = start_run(["tool", SECRET], secrets=[SECRET], name=SECRET, cwd=f"/{SECRET}")
    both = message(SECRET.encode(), {"X-Echo": SECRET, SECRET: "1"})
    request = exchange(f"{SECRET}.test", f"/{SECRET}", request=both, response=both, error=SECRET)
    assert SECRET not in str(recorder.in_flight(request))
    recorder.exchange(request)
    recorder.console("stdout", SECRET.encode() + b"\n")
    recorder.event(Approved(msg=SECRET, host=SECRET, deep=[{"a": SECRET}]))
    recorder.end_span(OpenSpan("exec", attributes={"argv": [SECRET]}))
    for step in (recorder.checkpoint, lambda: recorder.close(0, "command")):
        step()
        for path in recorder.folder.iterdir():
            assert SECRET.encode() not in path.read_bytes(), path.name


def test_a_request_in_flight_has_an_open_span_and_then_an_ended_one():
    recorder, request = start_run(), exchange(path="/stream?token=abc", error="reset")
    assert recorder.in_flight(request)["url"] == "https://a.test/stream?token=[REDACTED]"
    recorder.exchange(request)
    opened, ended = read(recorder, TRACES)
    assert opened["span_id"] == ended["span_id"] == read(recorder, NETWORK)[0]["span_id"]
    assert (opened["end"], ended["status"]) == (None, "error")


def test_repeated_headers_are_joined():
    recorder, request = start_run(), exchange()
    request.response.headers = [(b"Via", b"a"), (b"Via", b"\xff"), (b"Set-Cookie", b"id=1")]
    recorder.exchange(request)
    expected = {"Via": "a, \ufffd", "Set-Cookie": "[REDACTED]"}
    assert read(recorder, NETWORK)[0]["response_headers"] == expected


@pytest.mark.parametrize(
    ("body", "stored", "cut"),
    [
        ("x" * BODY_LIMIT, "x" * BODY_LIMIT, False),
        ("€" * 20_000, "€" * (BODY_LIMIT // 3), True),
        ("x" * (BODY_LIMIT - 12) + SECRET, "x" * (BODY_LIMIT - 12) + "[REDACTED]", True),
        (f"token={'a' * (2 * BODY_LIMIT - 20)} {SECRET}", "token=[REDACTED]", True),
    ],
    ids=["fits", "cut between characters", "secret across the cut", "secret across the capture"],
)
def test_bodies(body, stored, cut):
    entry = response_to(body.encode())
    assert (entry["response_body"], entry["response_body_truncated"]) == (stored, cut)
    assert entry["response_size"] == len(body.encode())


def test_a_binary_body_is_a_mark():
    body = gzip.compress(SECRET.encode())
    assert response_to(body)["response_body"] == f"[binary, {len(body)} bytes]"


def limited(file_size, script):
    """Runs `script` where no file can grow past `file_size`, as on a disk that has filled."""
    signing_key()
    setup = (
        f"import resource, sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
        "from support.records import *\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({file_size}, {file_size}))\n"
    )
    command = [sys.executable, "-B", "-c", setup + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("line_size", [10, 50_000], ids=["database first", "log first"])
def test_a_full_disk_leaves_a_whole_record(line_size):
    script = f"""
recorder = start_run()
for _ in range(2000):
    recorder.console("stdout", b"x" * {line_size} + b"\\n")
    recorder.exchange(exchange())
    recorder.checkpoint()
recorder.close(0, "command")
print(recorder.failure)
"""
    result = limited(300_000, script)
    assert result.stdout.strip() in ("File too large", "disk I/O error"), result.stderr
    run = runs.find(None)
    assert run.state == "exited"
    assert_covered(run.folder)
    assert all(map(orjson.loads, (run.folder / LOGS).read_bytes().splitlines()))
    assert (run.folder / LOGS).stat().st_size > 0
    assert verify_run(run.folder).verdict == "unsealed"


def test_a_full_disk_at_the_start_leaves_nothing():
    assert "CrenelError: cannot start a record" in limited(100, "start_run()").stderr
    assert list(paths.runs_dir().iterdir()) == []
