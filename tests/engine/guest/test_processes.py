"""Commands, their spans and their connections, in real sandboxes."""

import json
import resource
import subprocess
import sys

import pytest

from crenel.engine.supervisor.processes import ARGV_LIMIT
from support.backends import PYTHON_MOUNTS, need
from support.fixtures import CRENEL, eventually

TOKEN = "ghp_" + "a1B2" * 9


def ancestry(spans, span_id):
    """Outermost first: each process's last argument, or the span's name."""
    if span_id is None:
        return []
    span = spans[span_id]
    name = span["attributes"].get("argv", [span["name"]])[-1]
    return [*ancestry(spans, span["parent_span_id"]), name]


def python(code):
    return [sys.executable, "-I", "-S", "-c", code, "python"]


def test_every_command_is_recorded_and_no_probe_of_the_path(sandboxed, events, workspace, crenel):
    (workspace / "first/true").mkdir(parents=True)
    (workspace / "second").mkdir()
    (workspace / "second/true").write_text("not executable")
    path = f"/none:{workspace}/first:{workspace}/second:/usr/bin"
    script = f"cd first; for i in $(seq 200); do env PATH={path} true $i; done; env nothing; :"
    assert sandboxed(script).returncode == 0
    launches = events("exec.launch")
    found = [each for each in launches if each["argv"][0] == "true"]
    assert [each["argv"] for each in found] == [["true", str(i)] for i in range(1, 201)]
    assert len(launches) == 403
    assert {(each["cwd"], each["program"]) for each in found} == {
        (f"{workspace}/first", "/usr/bin/true")
    }
    assert {each["ppid"] for each in found} == {launches[0]["pid"]}
    assert crenel("audit").returncode == 0


def test_spans_nest_through_forks_and_end_when_their_process_does(sandboxed, events, spans):
    script = "sh -c '( (/bin/echo deep; :); :); exit 3' inner; sleep 600 & sleep 1; exec env true"
    sandboxed(["sh", "-c", script, "outer"])
    found = spans()
    by_name = {each["argv"][-1]: found[each["span_id"]] for each in events("exec.launch")}
    top = ["container/wait", "outer"]
    assert ancestry(found, by_name["deep"]["span_id"]) == [*top, "inner", "deep"]
    assert ancestry(found, by_name["true"]["span_id"]) == [*top, "true", "true"]
    assert all(span["end"] for span in found.values())
    assert by_name["inner"]["end"] <= by_name["1"]["start"] < by_name["1"]["end"]
    assert by_name["1"]["duration_ms"] >= 1000
    assert by_name["600"]["end"] >= by_name["1"]["end"]


def test_an_exit_code_is_recorded(sandboxed, events, spans):
    code = """import os
os.waitid(os.P_PID, os.posix_spawn("/bin/false", ["false"], {}), os.WEXITED | os.WNOWAIT)
os.system("true")"""
    sandboxed(python(code), *PYTHON_MOUNTS)
    span = spans()[events("exec.launch")[1]["span_id"]]
    assert (span["attributes"]["exit_code"], span["status"]) == (1, "error")


def test_execveat_a_thread_and_odd_arguments(sandboxed, events):
    code = """import os, threading
arguments = [b"named", b"", b"\\xff\\x1b[2J", b"a b"]
threading.Thread(target=os.execve, args=(os.open("/bin/true", 0), arguments, {})).start()"""
    assert sandboxed(python(code), *PYTHON_MOUNTS).returncode == 0
    first, second = events("exec.launch")
    assert second["argv"] == ["named", "", "\\udcff\x1b[2J", "a b"]
    assert (second["pid"], second["program"]) == (first["pid"], "/usr/bin/true")


def test_a_huge_command_line_is_redacted_and_then_cut(sandboxed, events, crenel_home):
    code = f"""import subprocess
token = "ghp_" + "a1B2" * 9
subprocess.run(["true", "x" * {ARGV_LIMIT - 20} + " " + token + " " + "y" * 120_000])
subprocess.run(["true", "--password", "hunter" + "2", *map(str, range(50_000))])"""
    sandboxed(python(code), *PYTHON_MOUNTS)
    _, long, many = events("exec.launch")
    assert long["argv_truncated"]
    assert "x [REDACTED] " in long["argv"][1]
    assert len(" ".join(long["argv"])) == ARGV_LIMIT
    assert many["argv_truncated"]
    assert many["argv"][:4] == ["true", "--password", "[REDACTED]", "0"]
    stored = b"".join(file.read_bytes() for file in crenel_home.glob("runs/*/*"))
    assert TOKEN[:10].encode() not in stored
    assert b"hunter2" not in stored


def test_past_the_bound_commands_are_still_recorded(crenel, bubblewrap, events):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))

    script = """mkfifo /tmp/began /tmp/never; exec 3<>/tmp/began 4<>/tmp/never
        for i in $(seq 30); do sh -c 'echo >&3; read x <&4' & read y <&3; done"""
    result = crenel("run", *bubblewrap, "--", "sh", "-c", script, preexec_fn=few_descriptors)
    assert result.returncode == 0, result.stderr
    assert len(events("exec.launch")) == 33
    assert len(events("diag.tracing_limited")) == 1


@pytest.mark.on_cluster
def test_a_request_names_its_process(sandboxed, site, recorded, spans, crenel):
    need("curl")
    url = f"https://{site.destination}/"
    script = f"curl -s {url}a & env -i curl -s {url}b; wait; curl -s gopher://b.test:9"
    sandboxed(script, *site.allowed)
    found = spans()
    entries = recorded("network")
    assert len(entries) == 3
    for entry in entries:
        assert entry["process"]["command"].startswith("curl -s ")
        assert entry["process"]["command"].endswith(entry["url"].partition("://")[2])
        assert found[entry["span_id"]]["parent_span_id"] == entry["process"]["span_id"]
    assert f"process: curl -s {url}a (pid " in crenel("trace", "--decisions").stdout


def test_a_thread_of_a_fork_counts_as_its_command(sandboxed, recorded):
    code = """import os, threading, urllib.request
if os.fork(): os.wait()
else: threading.Thread(target=urllib.request.urlopen, args=["http://b.test/"]).start()"""
    sandboxed(python(code), *PYTHON_MOUNTS)
    (entry,) = recorded("network")
    assert entry["process"]["command"].startswith("python")


def test_a_question_has_its_cause_even_in_a_storm(crenel, sandboxed, site):
    need("curl")
    curl = f"curl -s https://{site.destination}/ --oauth2-bearer {TOKEN}"
    script = f"for i in 1 2; do while :; do /bin/true; done & done; {curl}"
    run = sandboxed(script, "-d", "--unlisted=ask", *site.known).stdout.strip()
    try:
        question = json.loads(eventually(lambda: crenel("pending", "--output=json").stdout))
        assert question["cause"] == [curl.replace(TOKEN, "'[REDACTED]'")]
        table = crenel("pending").stdout
        assert "UNVERIFIED CAUSE" in table
        assert question["cause"][0] in table
        assert crenel("approve", run, site.destination).returncode == 0
        assert crenel("wait", run).returncode == 0
    finally:
        crenel("stop", run)


def test_the_approver_is_told_the_cause(crenel, bubblewrap, configure, tmp_path):
    need("curl")
    configure(f"approver: [sh, -c, 'cat > {tmp_path}/question']")
    crenel("run", *bubblewrap, "--", "curl", "http://b.test/")
    assert json.loads((tmp_path / "question").read_text())["cause"] == ["curl http://b.test/"]


def test_disable_exec_leaves_capture_and_rules(sandboxed, configure, events, recorded, spans):
    need("curl")
    configure("tracing: {disable_exec: true}")
    result = sandboxed("id; env -i curl -s http://b.test:81/", "--rule=exec deny id")
    assert "Crenel blocked b.test:81" in result.stdout
    assert events("exec.launch") == []
    assert len(events("exec.denied")) == 1
    (entry,) = recorded("network")
    assert "process" not in entry
    assert ancestry(spans(), entry["span_id"]) == ["container/wait", "network/request"]


def test_without_seccomp_reports_the_run_says_what_is_lost(bubblewrap, workspace, events):
    """A process can have one seccomp listener, so taking it leaves none for init."""
    code = """
import os, sys
from crenel.engine.guest import seccomp, syscalls
syscalls.call("prctl", 38, 1)
listener = seccomp._install(seccomp._ALLOW, seccomp._NEW_LISTENER)
sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))"""
    (workspace / ".env").write_text("secret")
    rules = ["--rule=exec deny id", "--rule=fs deny .env"]
    command = [sys.executable, "-c", code, *CRENEL, "run", *bubblewrap, *rules, "cat", ".env"]
    result = subprocess.run(command, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True)
    assert b".env: Permission denied" in result.stderr
    assert b"exec deny rules are NOT enforced" in result.stderr
    assert events("diag.rules_unenforced") == [{"rules": ['exec deny "id"']}]
    assert len(events("diag.tracing_limited")) == 1
