"""Refusals that are found in what a sandbox prints, and the advice that comes with them."""

import errno
import os
import re
import subprocess

import pytest

from crenel.engine.supervisor.hints.output import OutputWindows, whole
from crenel.engine.supervisor.hints.printed_errors import MESSAGE_LIMIT, PrintedErrors
from support.checkpoints import one_backend, put, scripted_agent


def paths_in(pieces):
    errors, output, found = PrintedErrors(), OutputWindows(), []
    output.readers.append(lambda new: found.extend(errors.find(new)))
    for piece in pieces:
        output.add("out", piece)
    output.close()
    return [path for _, path in found]


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("/bin/sh: 1: cannot create /a b/c: Read-only file system", ["/a b/c"]),
        ("/bin/bash: line 1: c: Read-only file system", ["c"]),
        ("touch: cannot touch ‘/a’: Read-only file system", ["/a"]),
        ("mv: cannot move '/a' to 'b': Device or resource busy", ["/a", "b"]),
        ("OSError: [Errno 30] \x1b[35mRead-only file system: '/a'\x1b[0m\r", ["/a"]),
        ("Error: EBUSY: resource busy or locked, rename '/a' -> '/b'", ["/a", "/b"]),
        ("go: mkdir /a: read-only file system", ["/a"]),
        ("java.io.FileNotFoundException: /a (Read-only file system)", ["/a"]),
        ("failed to create `/a`\n\nCaused by:\n  Read-only file system (os error 30)", ["/a"]),
        ('  File "/usr/lib/os.py"\nOSError: [Errno 30] Read-only file system', []),
        ("/usr/bin/tool found a read-only file system", []),
    ],
)
def test_the_path_beside_the_message_is_found_however_the_stream_is_cut(text, paths):
    data = b"earlier\n" * 200 + text.encode()
    for size in (1, 7, len(data)):
        assert paths_in(data[at : at + size] for at in range(0, len(data), size)) == paths


def test_a_flood_of_one_message_is_cut_off_and_hides_no_other():
    errors = PrintedErrors()
    assert len([*errors.find(whole("a: No such file or directory\n" * 9000))]) == MESSAGE_LIMIT
    assert [*errors.find(whole("/b: Read-only file system"))] == [(errno.EROFS, "/b")]


@pytest.mark.not_on_cluster("/usr is the image's, and no mount of Crenel's")
def test_a_refused_write_is_explained_by_default(sandboxed, tmp_path, workspace, events):
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    put(tmp_path, "tool/bin/tool")
    shown = f"--mount={tmp_path}/tool:{tmp_path}/tool:ro"
    script = f"""touch {tmp_path}/tool/b; touch /usr/lib/x; mv .git moved
        echo '{workspace}/own: Read-only file system'; echo "'own': Device or resource busy" """
    result = sandboxed(script, shown)
    tool, system, git = events("fs.denied")
    assert {tool["seen_in"], system["seen_in"], git["seen_in"]} == {"the output"}
    assert (git["operation"], git["path"]) == ("move or delete", f"{workspace}/.git")
    assert f"by `:ro` on the mount of {tmp_path}/tool" in result.stderr
    assert "allow with" not in result.stderr


@one_backend
def test_the_hint_works_and_warns_if_the_host_runs_what_is_there(sandboxed, tmp_path):
    put(tmp_path, "tools/a")
    script = f"touch {tmp_path}/tools/b"
    environment = os.environ | {"PATH": f"{tmp_path}/tools:{os.environ['PATH']}"}
    result = sandboxed(script, env=environment)
    (rule,) = re.findall(
        r"b \(seen in the output\) .* would let the sandbox out: (.*)", result.stderr
    )
    assert sandboxed(script, f"--rule={rule}", env=environment).returncode == 0


def test_no_hint_opens_what_may_hold_credentials(sandboxed, tmp_path, events):
    home = tmp_path / "user"
    put(home, "notes", ".ssh/id", "token", ".config/tool/settings")
    for name, mode in {"notes": 0o644, ".ssh/id": 0o644, "token": 0o600}.items():
        (home / name).chmod(mode)
    (home / "link").symlink_to(".ssh/id")
    script = f"touch {home}/.config/tool/x; cat {home}/notes {home}/.ssh/id {home}/token"
    script += f" {home}/link {home}/absent; echo '/var: No such file or directory'"
    sandboxed(script, "--rule=fs allow_read ~/.config", env=os.environ | {"HOME": str(home)})
    hints = {os.path.basename(each["path"]): each.get("allow_with") for each in events("fs.denied")}
    assert not hints.pop("var", None)  # An image has its own.
    refused = dict.fromkeys(["x", "id", "token", "link"])
    assert hints == {"notes": f'fs allow_read "{home}/notes"', **refused}


@one_backend
def test_a_tool_result_is_read_too(sandboxed, origin_authority, events):
    with scripted_agent(origin_authority, ["touch /usr/x 2>&1"]) as (_, arguments):
        result = sandboxed(*arguments)
    assert "Read-only file system" not in result.stdout + result.stderr
    assert "write /usr/x (seen in a tool result)" in result.stderr
    assert len(events("fs.denied")) == 1
