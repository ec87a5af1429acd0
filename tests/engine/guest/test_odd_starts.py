"""Commands that the kernel cannot start by itself, and streams that are closed or full."""

import os
import shlex
import subprocess

import pytest

from support.fixtures import CRENEL


def script(workspace, content):
    (workspace / "script").write_bytes(content)
    (workspace / "script").chmod(0o755)
    return "./script"


def test_a_script_with_no_first_line_runs_in_the_shell(sandboxed, workspace):
    result = sandboxed([script(workspace, b'echo "$0" "$1"; exit 3\n'), "a  b"])
    assert (result.stdout, result.returncode) == ("./script a  b\n", 3)


def test_a_missing_interpreter_is_named_as_the_cause(sandboxed, workspace):
    result = sandboxed([script(workspace, b"#!/bin/sh\r\necho hello\r\n")])
    assert result.returncode == 127
    assert "its interpreter is not in the sandbox" in result.stderr


def test_an_empty_name_is_not_found(sandboxed):
    result = sandboxed([""])
    assert result.returncode == 127
    assert "the command's name is empty" in result.stderr


@pytest.fixture
def redirected(bubblewrap, workspace):
    def run(redirection):
        command = [*CRENEL, "run", *bubblewrap, "sh", "-c", "cat; echo out; exit 7"]
        return subprocess.run(
            ["sh", "-c", f"exec {shlex.join(command)} {redirection}"],
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_is_an_empty_one(redirected, closed):
    result = redirected(closed)
    assert (result.returncode, result.stdout) == (7, "" if ">&-" in closed.split() else "out\n")


def test_output_that_cannot_be_written_fails_the_run(redirected):
    result = redirected(">/dev/full")
    assert result.returncode == 125
    assert "cannot write the command's stdout: No space left" in result.stderr


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ([], "no network rules, so every request waits for your answer, or is denied if nobody"),
        (["--allow=a.test", "--unlisted=deny"], "1 network rule; any other request is denied"),
        (["--allow=localhost:3000"], "localhost is the sandbox's own, and needs no rule"),
    ],
)
def test_the_banner_says_what_becomes_of_a_request(crenel, bubblewrap, flags, line):
    assert f"crenel: {line}" in crenel("run", *bubblewrap, *flags, "true").stderr


def test_a_mount_with_no_place_does_not_change_the_back_end(crenel, bubblewrap, tmp_path):
    (tmp_path / "data").mkdir()
    no_engine = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    result = crenel("run", f"--mount={tmp_path}/data:/usr/absent", "true", env=no_engine)
    assert result.returncode == 125
    assert "a mount has no place" in result.stderr and "Docker" not in result.stderr


def test_a_home_that_cannot_be_written_is_named(crenel, bubblewrap, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CRENEL_HOME", str(tmp_path / "file/home"))
    result = crenel("run", *bubblewrap, "true")
    assert result.returncode == 125
    assert f"cannot write the run's files in {tmp_path}/file/home" in result.stderr


def test_a_removed_current_folder_is_named(crenel, workspace):
    result = crenel("run", "true", preexec_fn=workspace.rmdir)
    assert result.returncode == 125
    assert "the current folder has been removed" in result.stderr


def test_a_toolchain_in_a_folder_that_cannot_be_listed_runs(crenel, bubblewrap, tmp_path):
    (folder := tmp_path / "tool/bin").mkdir(parents=True)
    script(folder, b"#!/bin/sh\necho runs")
    folder.parent.chmod(0o111)
    env = os.environ | {"PATH": f"{folder}:/usr/bin:/bin"}
    result = crenel("run", *bubblewrap, "script", env=env)
    folder.parent.chmod(0o700)
    assert result.stdout == "runs\n"
