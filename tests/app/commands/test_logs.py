import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from crenel.engine.record.events import FileDenied
from crenel.engine.record.schema import EVENTS, LOGS
from support.fixtures import CRENEL
from support.records import sample_run, start_run

STARTING, CONNECTED = "Starting server on port 3000", "Connected to database"
WARNING = "warning: the cache is cold"


def lines(result):
    assert result.returncode == 0, result.stderr
    stamp = r"\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\] (.*)"
    return [re.fullmatch(stamp, line)[1] for line in result.stdout.splitlines()]


def on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    output = b""
    with subprocess.Popen([*CRENEL, *arguments], stdout=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                output += data
    os.close(ours)
    return output.decode()


def run_that_prints(data):
    recorder = start_run()
    recorder.console("stdout", data)
    recorder.close(0, "command")
    return recorder


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [STARTING, CONNECTED, WARNING]),
        (["-f", "--since", "1h"], [STARTING, CONNECTED, WARNING]),
        (["-n", 2], [CONNECTED, WARNING]),
        (["-n", 0], []),
        (["--since", "0s"], []),
        (["--stream", "stdout", "-n", 1], [CONNECTED]),
        (["--grep", "port"], [STARTING]),
        (["--grep", "stdout"], []),
    ],
)
def test_filters(crenel, options, expected):
    sample_run()
    assert lines(crenel("logs", *options)) == expected


def test_json_is_the_stored_file(crenel):
    recorder = sample_run(age=5)
    run_that_prints(b"newer\n")
    for words, name in [(["logs"], LOGS), (["logs", "show"], EVENTS)]:
        result = crenel(*words, f"run_{recorder.run_id[:12]}", "--output", "json", text=False)
        assert result.stdout == (recorder.folder / name).read_bytes()


def test_controls_are_inert_and_colour_is_for_terminals(crenel):
    run_that_prints(b"\x1b[31mred\n1%\r99%\n\x1b[2J\x1b]52;c;eA==\x07ok\xc2\x9b\n\xffend")
    assert lines(crenel("logs")) == ["red", "99%", "ok\\x9b", "\ufffdend"]
    shown = on_terminal("logs")
    assert "\x1b[31mred\x1b[0m\r\n" in shown
    assert not re.search(r"\x1b(?!\[\d+m)|[\x07\x9b]", shown)
    assert "\x1b" not in on_terminal("logs", NO_COLOR="1")
    assert "ok\\u009b" in on_terminal("logs", "--output", "json")


def test_a_closed_pipe_is_no_error():
    run_that_prints(b"line\n" * 100_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*CRENEL, "logs"], **pipes) as process:
        assert process.stdout.readline().endswith(b"] line\n")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_follow_reaches_a_pipe_at_once():
    recorder = start_run()
    with subprocess.Popen([*CRENEL, "logs", "-f"], stdout=subprocess.PIPE) as process:
        for line in (b"one\n", b"two\n"):
            recorder.console("stdout", line)
            recorder.flush()
            assert process.stdout.readline().endswith(line)
        recorder.close(0, "command")
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["nothing"], "no run matches"),
        (["-n", "-1"], "whole number"),
        (["--since", "soon"], "not a duration"),
        (["show"], "crenel logs list"),
        ([], "has lost its logs.jsonl"),
    ],
)
def test_bad_input(crenel, options, message):
    (sample_run().folder / LOGS).unlink()
    result = crenel("logs", *options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--category", "net"], ["net.approval_requested", "net.approved", "net.denied"]),
        (["--level", "warn"], ["net.denied"]),
        (["--source", "cli", "-n", 2], ["run.environment", "run.exited"]),
        (["--source", "mitm"], []),
        (["--category", "tool"], []),
        (["--since", "1d", "-f", "--category", "run", "-n", 1], ["run.exited"]),
    ],
)
def test_show_filters(crenel, options, expected):
    result = crenel("logs", "show", sample_run().run_id, *options, "--output", "json")
    assert result.returncode == 0
    assert [json.loads(line)["event"] for line in result.stdout.splitlines()] == expected


def test_show_gives_a_denial_a_badge_and_a_hint(crenel):
    arguments = "logs", "show", sample_run().run_id, "--level", "warn"
    denial, hint = crenel(*arguments).stdout.splitlines()
    assert denial.split()[1:] == ["BLOCK", "net.denied", "blocked", "b.test:443"]
    assert hint.strip() == 'allow with: net allow_http "b.test"'
    assert "\x1b[1;7;31mBLOCK" in on_terminal(*arguments)


def test_show_takes_the_one_running_run(crenel):
    live = start_run(["claude"], age=5)
    live.event(FileDenied(msg="a\x1b[2J\nb"))
    live.flush()
    sample_run()
    started, denied = crenel("logs", "show").stdout.splitlines()
    assert started.endswith("run started: claude") and denied.endswith("a\\x1b[2J\\nb")
    start_run()
    assert "2 runs are running" in crenel("logs", "show").stderr
