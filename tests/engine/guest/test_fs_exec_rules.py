"""`fs` and `exec` rules, from their text to real sandboxes."""

import os
import re

import pytest

from crenel.engine.config.policy_lines import statement
from crenel.engine.config.values import ValueSource
from crenel.engine.sandbox.fs_rules import MATCH_LIMIT
from crenel.engine.supervisor.denials import REFUSAL_LIMIT
from crenel.engine.util.errors import CrenelError
from support.fixtures import eventually


def rules(*lines):
    return [f"--rule={line}" for line in lines]


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"<{name}>")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("fs deny", "one name"),
        ("fs deny ''", "one name"),
        ("fs allow_raed x", "Did you mean allow_read"),
        ("fs allow_read data/*", "takes no star"),
        ("fs deny */../x", "no .. after"),
        ("fs deny ~no-such-user/x", "no such user"),
        ("fs deny a\x1bb", "printable"),
        ("exec allow ls", "unknown action"),
        ("exec deny sudo su", "one name"),
        ("exec deny 'git push'", "no arguments"),
        ("exec deny ./tool", "absolute path"),
    ],
)
def test_bad_rules(line, complaint, workspace):
    with pytest.raises(CrenelError, match=complaint):
        statement(line, ValueSource("here", workspace))


@pytest.mark.parametrize(
    ("pattern", "covered", "spared"),
    [
        (".env", ".env .env/x", ".env2 a/.env xenv"),
        (".env*", ".env .env.local", "a/.env"),
        ("**/*.pem", "a.pem .pem a/b/c.pem a.pem/x", "a.pem2 apem"),
        ("a/*/k*y*z", "a/b/kyz a/b/kzyyzz", "a/b/c/kyz a/b/kzy"),
        ("[a]/", "[a]", "a"),
        ("*a" * 40 + "b", "a" * 200 + "b", "a" * 200),
    ],
)
def test_patterns(pattern, covered, spared, workspace):
    covers = re.compile(
        statement(f"fs deny {pattern}", ValueSource("", workspace)).expression
    ).match
    assert all(covers(f"{workspace}/{name}/") for name in covered.split())
    assert not any(covers(f"{workspace}/{name}/") for name in spared.split())


@pytest.mark.parametrize("file_calls", ["auto", "never"])
def test_mounts_refuse_what_is_denied(sandboxed, workspace, configure, events, file_calls):
    configure(f"tracing: {{file_calls: {file_calls}}}")
    put(workspace, ".env", "keys/a", "x/y/z.pem", "real", "open")
    (workspace / "link").symlink_to("real")
    denied = rules("fs deny .env", "fs deny keys", "fs deny **/*.pem", "fs deny link", "fs deny no")
    script = """cat .env .env keys/a x/y/z.pem link real open; ls keys
        chmod 644 .env; echo > .env; rm .env; mv x moved; ln .env copy; cat .env"""
    result = sandboxed(script, *denied, f"--mount={workspace}:/again:ro")
    assert result.stdout == "<open>"
    assert result.stderr.count("cat: .env: Permission denied") == 3
    assert (workspace / ".env").read_text() == "<.env>"
    assert sorted(os.listdir(workspace)) == [".env", "keys", "link", "open", "real", "x"]
    reads = [each for each in events("fs.denied") if each["operation"] == "read"]
    expected = [".env", "keys/a", "x/y/z.pem", "real", "keys"] * (file_calls == "auto")
    assert [each["path"] for each in reads] == [f"{workspace}/{name}" for name in expected]
    for each in reads[:1]:
        assert (each["rule"], each["origin"]) == ('fs deny ".env"', "--rule")
        assert each["process"]["command"].startswith("cat .env")


def test_a_denial_holds_wherever_the_path_is_mounted(sandboxed, backend, tmp_path, events):
    put(tmp_path, "data/secret/part/a", "data/b")
    mounts = [f"--mount={tmp_path}/data:/data", f"--mount={tmp_path}/data/secret/part:/part"]
    if "--backend=kubernetes" in backend:  # A pod cannot write the host's other folders.
        mounts = [f"{mount}:ro" for mount in mounts]
    script = "cat /data/secret/part/a /part/a /data/b"
    result = sandboxed(script, *mounts, *rules(f"fs deny {tmp_path}/data/secret"))
    assert result.stdout == "<data/b>"
    assert [each["path"] for each in events("fs.denied")] == ["/data/secret/part/a", "/part/a"]


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_a_denial_leaves_the_mounts_around_it_as_they_are(sandboxed, workspace, tmp_path):
    put(workspace, "fixed/a/secret", "shadowed/secret")
    (tmp_path / "other").mkdir()
    mounts = [f"--mount=fixed:{workspace}/fixed:ro", f"-m{tmp_path}/other:{workspace}/shadowed"]
    result = sandboxed("touch fixed/a/new; cat */*/secret", *mounts, *rules("fs deny **/secret"))
    assert "Read-only file system" in result.stderr
    assert "secret: Permission denied" in result.stderr
    assert os.listdir(tmp_path / "other") == []


@pytest.mark.not_on_cluster("the user edits the folder that the run works in")
def test_a_denied_file_that_comes_later_is_refused(sandboxed, crenel, workspace, recorded):
    script = "echo > .env; echo ready; until [ -e go ]; do sleep 0.05; done; cat .env; mv .env x"
    run = sandboxed(script, "-d", *rules("fs deny .env")).stdout.strip()
    try:
        eventually(lambda: any(line["line"] == "ready" for line in recorded("logs")))
        assert not (workspace / ".env").exists()
        put(workspace, ".env", "go")
        crenel("wait", run)
    finally:
        crenel("stop", run)
    assert sum("Permission denied" in line["line"] for line in recorded("logs")) == 3


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_allow_rules_and_the_hints_that_widen_them(sandboxed, crenel, tmp_path, workspace, events):
    home = tmp_path / "user"
    put(home, "read/a", "write/b", "unseen/c")
    environment = os.environ | {"HOME": str(home)}
    script = f"""cd {home}; cat read/a write/b unseen/c; mkdir -p read; rm -f read/none
        echo > /dev/null; echo > nowhere/x; echo > {workspace}/own
        for folder in read write unseen; do echo > $folder/new; done"""
    given = ["fs allow_read ~/read", "fs allow_write ~/write", "fs allow_read ~/write"]
    given += ["fs allow_read .", "fs allow_read ~/absent"]
    result = sandboxed(script, *rules(*given), env=environment)
    assert result.stdout == "<read/a><write/b>"
    assert f"{home}/absent does not exist" in result.stderr
    assert [path.parent.name for path in home.glob("*/new")] == ["write"]
    assert (workspace / "own").exists()
    hints = [each["allow_with"] for each in events("fs.denied")]
    assert hints == [f'fs allow_write "{home}/{name}"' for name in ("read", "unseen")]
    assert all(f"allow with: {hint}" in result.stderr for hint in hints)
    sandboxed(script, *rules(*given, *hints), env=environment)
    assert len(list(home.glob("*/new"))) == 3


@pytest.mark.parametrize(("file_calls", "seen_in"), [("auto", "the output"), ("always", None)])
def test_without_rules_calls_are_watched_on_request(
    sandboxed, configure, events, file_calls, seen_in
):
    configure(f"tracing: {{file_calls: {file_calls}}}")
    assert "Read-only file system" in sandboxed("echo > /crenel/run/x").stderr
    (found,) = events("fs.denied")
    assert (found["path"], found.get("seen_in")) == ("/crenel/run/x", seen_in)
    assert "allow_with" not in found


def test_refusals_are_bounded(crenel, bubblewrap, events):
    script = f"for i in $(seq {REFUSAL_LIMIT + 50}); do true > $i.pem; done 2> /dev/null"
    result = crenel("run", *bubblewrap, *rules("fs deny *.pem"), "sh", "-c", script)
    assert len(events("fs.denied")) == REFUSAL_LIMIT
    assert len(events("diag.tracing_limited")) == 1
    assert len(result.stderr.splitlines()) < 20


def test_exec_deny(sandboxed, workspace, events):
    (workspace / "alias").symlink_to("/usr/bin/id")
    script = "id; id; ./alias -u; /usr/bin/uname; sha1sum /dev/null; /bin/echo id"
    result = sandboxed(script, *rules("exec deny id", "exec deny /bin/uname", "exec deny sha*sum"))
    assert result.stdout == "id\n"
    assert result.stderr.count("Permission denied") == 5
    assert [(each["argv"][0], each["rule"]) for each in events("exec.denied")] == [
        ("id", 'exec deny "id"'),
        ("./alias", 'exec deny "id"'),
        ("/usr/bin/uname", 'exec deny "/bin/uname"'),
        ("sha1sum", 'exec deny "sha*sum"'),
    ]
    assert [each["argv"][0] for each in events("exec.launch")] == ["sh", "/bin/echo"]


def test_exec_deny_holds_for_another_view_of_the_program(sandboxed, workspace):
    (workspace / "tool").write_text("#!/bin/sh\necho ran")
    (workspace / "tool").chmod(0o755)
    flags = [f"--mount={workspace}:/view:ro", *rules(f"exec deny {workspace}/tool")]
    assert sandboxed(["/view/tool"], *flags).returncode == 126


def test_a_denied_command_exits_126(sandboxed):
    assert sandboxed(["id"], *rules("exec deny id")).returncode == 126


def test_rules_that_cannot_be_mounted_stop_the_run(crenel, bubblewrap, workspace, crenel_home):
    put(workspace, *(f"{number}.pem" for number in range(MATCH_LIMIT + 1)))
    for line, complaint in {
        "fs deny ..": "would hide the whole workspace",
        "fs deny *.pem": "Deny their folder instead",
        f"fs allow_read {crenel_home}": "Crenel's own",
    }.items():
        result = crenel("run", *bubblewrap, *rules(line), "true")
        assert (result.returncode, complaint in result.stderr) == (125, True), result.stderr


def test_trust_covers_where_a_path_leads(crenel, workspace, tmp_path):
    put(tmp_path, "a/x", "b/x")
    (workspace / "agent.yaml").write_text("policy: [fs allow_read data]")
    (workspace / "data").symlink_to(tmp_path / "a")
    crenel("trust")
    assert "not trusted" not in (shown := crenel("policy", "show")).stderr
    assert shown.stdout == 'fs allow_read "data"  # agent.yaml:1\n'
    (workspace / "data").unlink()
    (workspace / "data").symlink_to(tmp_path / "b")
    assert f'+ policy      fs allow_read "data" (at {tmp_path}/b)' in crenel("run", "true").stderr
    assert (
        "link out of the workspace" in crenel("policy", "show", *rules("fs allow_read data")).stderr
    )


def test_the_users_relative_rules_start_from_the_workspace(
    crenel, bubblewrap, workspace, configure, crenel_home
):
    configure("policy: [fs deny a, use mine]")
    (crenel_home / "fragments").mkdir()
    (crenel_home / "fragments/mine.rules").write_text("fs deny b")
    put(workspace, "a", "b", "c")
    assert crenel("run", *bubblewrap, "cat", "a", "b", "c").stdout == "<c>"
