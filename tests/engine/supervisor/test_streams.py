"""Exit code, stdin, stdout and signals behave as the command's own."""

import os
import signal

import pytest


@pytest.mark.parametrize(("script", "code"), [("true", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_exit_code(sandboxed, script, code):
    assert sandboxed(script).returncode == code


def test_a_missing_command_is_127_and_one_that_cannot_run_126(sandboxed, workspace):
    result = sandboxed(["no-such-command"])
    assert result.returncode == 127
    assert "'no-such-command': command not found" in result.stderr
    (workspace / "notes").write_text("not a program")
    assert sandboxed(["./notes"]).returncode == 126


def test_binary_input_comes_back_unchanged_and_ends(sandboxed):
    data = os.urandom(5_000_000)
    assert sandboxed(["cat"], input=data, text=False).stdout == data


def test_stdout_and_stderr_stay_apart(sandboxed):
    result = sandboxed("echo out; echo err >&2; echo reopened >/dev/stderr")
    assert result.stdout == "out\n"
    assert [line for line in result.stderr.splitlines() if "crenel: " not in line] == [
        "err",
        "reopened",
    ]


def test_arguments_arrive_unchanged(sandboxed):
    words = [b"!", b'it\'s "so"', b"two\nlines", b"", b"--", b"-d", b"$HOME", b"\xff", "é".encode()]
    result = sandboxed(["printf", r"%s\0", *map(os.fsdecode, words)], text=False)
    assert result.stdout.split(b"\0")[:-1] == words


def test_a_file_given_as_stdin_cannot_be_written(sandboxed, tmp_path):
    (outside := tmp_path / "outside").write_text("mine")
    with outside.open() as stdin:
        result = sandboxed("cat; echo changed >/proc/self/fd/0", stdin=stdin)
    assert (result.stdout, outside.read_text()) == ("mine", "mine")


def test_background_processes_end_with_the_command(sandboxed):
    assert sandboxed("sleep 600 & echo done", timeout=60).stdout == "done\n"


def test_sigterm_reaches_the_command(started):
    process = started("echo ready; exec sleep 600")
    process.terminate()
    assert process.wait(60) == 143


def test_a_trapped_interrupt_is_the_commands_to_handle(started):
    process = started("trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.1; done")
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait(60)) == (b"caught\n", 3)


def test_a_closed_pipe_gives_sigpipe(started):
    process = started("exec yes")
    process.stdout.close()
    assert process.wait(60) == 141


def test_a_slow_reader_loses_nothing(started):
    process = started("seq 0 1000000")
    assert process.stdout.read().split() == [b"%d" % n for n in range(1, 1000001)]


def test_a_killed_client_takes_the_run_with_it(started, crenel):
    started("echo ready; exec sleep 600").kill()
    assert crenel("wait").returncode == 128 + signal.SIGHUP


def test_the_summary_starts_on_a_line_of_its_own(sandboxed):
    result = sandboxed("printf out; printf err >&2")
    assert result.stdout == "out"
    assert "\nerr\ncrenel: run " in result.stderr
